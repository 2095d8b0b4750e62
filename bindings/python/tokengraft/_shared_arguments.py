"""What the arguments mean that several functions take. See `with_shared_arguments`."""

A_MODEL = "A model folder, a checkpoint file, a Hugging Face name, a Checkpoint, or a Model with its attached adapter."

SHARED_ARGUMENTS = {
    # Opening a model
    "model": A_MODEL,
    "base": A_MODEL,
    "stock_architecture": "Ignores the model code that the config's auto_map names, here and in what is written.",
    "vocab": "For a BLZT file: its vocab.json.",
    "blzt_variant": 'For a BLZT file: "plain", "rope" or "scaled".',
    "blzt_grouping": 'For a BLZT file with grouped heads: "blocks" or "cyclic".',
    # Loading it
    "adapter": "An Adapter, or a folder that `train` or PEFT wrote. It takes the place of a Model's attached one.",
    "dtype": 'The type to compute in: "f32", "bf16", "int8", or "auto" for the fastest. By default f32 on the CPU, '
    "and auto on a GPU.",
    "device": '"cpu", which is the default, "cuda", "cuda:1" and so on. "auto" takes a GPU if there is one.',
    "ops": '"reference" runs the plain ATen version of every op, in place of the "tuned" ones.',
    "weights": '"q8" or "q4" quantises the frozen matrices, and "none" does not. By default as the adapter trained.',
    "low_mem": "Leaves Engram tables in their file, and reads only the rows that are used. They cannot train.",
    "engram_on_host": "Keeps Engram tables on the CPU, whatever the device.",
    "foreign_specials": 'For LLoPA specials that another program trained: "slots" runs them as ours, "ignore" drops '
    "them.",
    "lower_k": "LLoPA: only this many layers read the prompt. By default the adapter's number, or all.",
    "system_prefill": 'LLoPA: what the other layers keep of the prompt: "full", "no_system" or "no_bos_system".',
    # Writing
    "force": "Replaces the output if it exists.",
    "no_sync": "Skips the final flush to disk, as cp does.",
    # Data
    "data": "A file, a folder of shards, examples in memory such as {'text': ...} or {'messages': ...}, or a list of "
    "these. A string is always a path.",
    "columns": "Our keys, to what the records call them, as in {'prompt': 'question', 'completion': 'answer'}.",
    "seq_len": "Tokens in a packed sequence. By default the model's context, up to 512.",
    "max_len": "Cuts a chat, a prompt with its answer, or a pair's text here. By default at the model's context.",
    "mix": "Each source's share of the tokens, as in [3, 1]. By default each is read once.",
    "corpus": "Files of plain text or records, or folders of them.",
    "texts": "Documents in memory, beside those of `corpus` or in their place.",
    # Edits
    "edit": "What `add_tokens`, `resize`, `extend`, `prune` or `transplant` planned for this model.",
    "init": 'How new rows start: the name of an initialiser, such as "mean" or "pieces", or an Init.',
    "count": "How many tokens to add.",
    "scripts": 'Learns only tokens in these Unicode scripts, such as "Greek".',
    "join_marks": "Lets tokens cross the corpus's combining marks, such as Hindi's vowel signs. The result cannot be "
    "written as GGUF.",
    "multiple_of": "Pads the table to a multiple of this many rows.",
    "table": "The input table's name, if it is not recognised.",
    "vocab_axis": "For tensors that are not recognised: a name, in which * matches anything, to the axis that has a "
    "slice for each token, or to None if there is none.",
    "tokens": "The texts of the new tokens. Those that exist already are skipped with a warning.",
    "special": "Makes them special tokens, which are matched before normalisation and can be skipped in decoding.",
    "single_word": "No token matches inside a longer word. By default that holds only for tokens that are words.",
    "inside_words": "Tokens that are words match inside longer words too.",
    "roles": "'eos', 'bos' or 'pad' to its new token, which is added if need be.",
    "vectors": "The new input rows, as a tensor or an array with one row for each token.",
    "codes": "What `make_codes` gave, or its saved file. Its tokens are added, with rows from its centroids.",
    # The parts of an adapter
    "lora_rank": "Trains LoRA of this rank.",
    "lora_alpha": "LoRA's scale times its rank. By default twice the rank.",
    "lora_dropout": "Dropout on LoRA's input.",
    "lora_targets": "The layers that get LoRA, as in ['q_proj', 'v_proj']. By default all linear ones but the head.",
    "rslora": "Divides alpha by the root of the rank, in place of the rank.",
    "dora": "Also trains the length of each row of LoRA's layers, as DoRA does.",
    "train_modules": "What trains whole: 'norms', 'bias', or parts of names, as in ['norms', 'layers.0', 'o_proj'].",
    "engram_layers": "Trains an Engram memory at these layers, counted from 0.",
    "engram_orders": "The lengths of its n-grams. By default 2 and 3.",
    "engram_heads": "Its hash heads for each length. By default 8.",
    "engram_rows": "Its table's rows for each head. By default as many as the model has tokens.",
    "engram_width": "The numbers in such a row. By default the model's width, divided among all heads.",
    "specials": "Trains this many LLoPA specials in each layer.",
    # Training
    "steps": "How many updates to make. The data repeats as needed.",
    "epochs": "How many passes to make over the data, in place of `steps`. By default one.",
    "minutes": "The time to spend in steps, in place of `steps` or `epochs`.",
    "batch_size": "Packed sequences in one pass. By default 4.",
    "grad_accum": "Passes in one update.",
    "lr": "The peak learning rate. By default 0.0005, or 0.00005 on preferences.",
    "rows_lr": "The learning rate of token rows. By default `lr`.",
    "modules_lr": "The learning rate of whole modules' matrices. By default a tenth of `lr`.",
    "engram_lr": "The learning rate of Engram, whose tables take five times this. By default 10 times `lr`.",
    "warmup": "The share of the steps in which the learning rate rises. By default 0.05.",
    "decay": 'How it then falls: "cosine", which is the default, "linear" or "constant".',
    "weight_decay": "AdamW's, on what trains only. By default 0.",
    "checkpoint_activations": "Runs each layer again in the backward pass, to save memory.",
    "seed": "Seeds all that is drawn at random.",
    "keep": "Text or chats to retain, in place of the model's own samples. It is given as `data` is.",
    "beta": "For preferences: the higher it is, the nearer the model stays to its base. By default 0.1.",
    "save_every": "Saves a checkpoint every so many steps, as well as at the end.",
    "save_minutes": "Also saves one when this long has passed without. By default 3.",
    "allow_untrained_tokens": "Goes on although the chat template has tokens whose rows were never trained and will "
    "not train.",
    "callback": "Is given each step's report. If it returns True or raises, the run saves a checkpoint and stops.",
    "group": "Makes the run data-parallel. Every member of this process group must make the same calls.",
    # Passes
    "attention_mask": "Shaped as the ids. Where it is 0, a token is padding, and is never computed.",
    "temperature": "Divides the logits. Below 0.01, the likeliest token is always taken.",
    "top_k": "Draws among this many likeliest tokens. 0 is all.",
    "top_p": "Draws among the likeliest tokens that add up to this probability.",
    "as_text": "Gives text in place of ids, without the end token.",
    "choices": "The allowed replies: a list of texts, or a file of lines or of records with a `text`.",
    "cycle": "Ranges of ids that a reply's tokens come from in turn, as in [range(100, 200), range(200, 300)].",
    "allowed": "Is given a prompt's number and the ids of its reply so far, and gives the ids that may come next.",
    "length_penalty": "A beam's score is its log-probability over its length to this power. By default 1.",
    # Sentence embeddings
    "prompt": "Goes before each text. By default the folder's.",
    "prompt_name": 'One of the folder\'s prompts, such as "query".',
    "pooling": '"mean", "cls", "last", "max", "mean_sqrt" or "weighted_mean". By default the folder\'s; else mean, '
    "or last for a decoder.",
    "dims": "Keeps the first so many numbers of a vector, before any normalising.",
    "precision": 'Of the vectors: "f32" (the default), "int8", or "binary" for a bit a number, packed in uint8.',
    "calibration": "For int8: what gives each number's range, in place of -1 to 1. Vectors, as an array or in a .npy "
    "or .safetensors file; or texts to embed, given as `data` is.",
    # The files of an LLoPA folder
    "dir": "The folder that holds the file.",
}
