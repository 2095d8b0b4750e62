"""LLoPA written another way: transformers' layers all run on one long sequence, and dense masks do the rest.

The sequence is the whole conversation as prompt, then for each assistant's turn its slots and a copy of its tokens.
"""

import torch

TEMPLATE = (
    "<|bos|>{% for m in messages %}<|pad|>{{ m.role }}\n{{ m.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}<|pad|>assistant\n{% endif %}"
)
MODES = ["full", "no_system", "no_bos_system"]


def chat(*contents, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    return messages + [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]


CHATS = [
    chat("the rain in spain", "stays on the plain", "and in france", "it is the same", "so", "yes", system="be short"),
    chat("one more", "a second answer that is longer"),
]


class Conversation:
    """Finds the turns by rendering ever longer beginnings of the messages."""

    def __init__(self, tokenizer, messages):
        def ids_of(count, header=False):
            options = dict(add_generation_prompt=header, return_dict=False)
            return tokenizer.apply_chat_template(messages[:count], **options)

        self.ids = ids_of(len(messages), header=messages[-1]["role"] != "assistant")
        self.system_end = len(ids_of(1)) if messages[0]["role"] == "system" else 1
        answers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        self.turns = [(len(ids_of(i)), len(ids_of(i, header=True)), len(ids_of(i + 1))) for i in answers]
        if messages[-1]["role"] != "assistant":
            self.turns.append((len(ids_of(len(messages))), len(self.ids), len(self.ids)))

    def add(self, token):
        self.ids.append(token)
        self.turns[-1] = (*self.turns[-1][:2], len(self.ids))


def blocks_of(model):
    return [module for module in model.modules() if hasattr(module, "mlp")]


def logits_of_turns(model, conversation, lower_k, mode, specials=()):
    """The logits at each token of each assistant's turn, and those tokens' positions."""
    count = len(specials[0]) if specials else 0
    # Each entry: position, branch (-1 is the prompt), where the branch leaves the prompt, slot (-1 is a token).
    entries = [(t, -1, 0, -1) for t in range(len(conversation.ids))]
    for branch, (begin, _, end) in enumerate(conversation.turns):
        entries += [(max(begin - count + slot, 0), branch, begin, slot) for slot in range(count)]
        entries += [(t, branch, begin, -1) for t in range(begin, end)]
    position, branch, fork, slot = torch.tensor(entries).T
    own = (branch[:, None] == branch[None]).tril()
    prompt = (branch[None] == -1) & (position[None] < fork[:, None])
    kept = {"full": conversation.system_end, "no_system": 1, "no_bos_system": 0}[mode]
    is_slot = (slot >= 0)[:, None]

    def enter(layer):
        def hook(_, args):
            hidden = args[0].masked_fill(is_slot, 0) if layer == 0 else args[0]
            return (hidden + specials[layer][slot] * is_slot if count else hidden, *args[1:])

        return hook

    def attend(layer):
        def hook(module, args, kwargs):
            mask = own | (prompt if layer < lower_k else prompt & (position[None] < kept))
            window = getattr(module, "sliding_window", getattr(model.config, "sliding_window", None))
            if window:
                mask = mask & (mask.flip(1).cumsum(1).flip(1) <= window)
            return args, kwargs | {"attention_mask": mask[None, None]}

        return hook

    hooks = []
    for layer, block in enumerate(blocks_of(model)):
        attention = block.self_attn if hasattr(block, "self_attn") else block.attn
        hooks.append(block.register_forward_pre_hook(enter(layer)))
        hooks.append(attention.register_forward_pre_hook(attend(layer), with_kwargs=True))
    ids = torch.tensor(conversation.ids)[position]
    logits = model(input_ids=ids[None], position_ids=position[None], use_cache=False).logits[0]
    for hook in hooks:
        hook.remove()
    rows = (branch >= 0) & (slot < 0)
    return logits[rows], position[rows]


def assistant_loss(model, conversations, *settings):
    """The mean over the assistants' content and end-of-turn tokens."""
    losses = []
    for conversation in conversations:
        logits, positions = logits_of_turns(model, conversation, *settings)
        for row, t in zip(logits.log_softmax(-1), positions.tolist(), strict=True):
            if any(content <= t + 1 < end for _, content, end in conversation.turns):
                losses.append(-row[conversation.ids[t + 1]])
    return torch.stack(losses).mean()
