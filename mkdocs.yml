# ./dev docs gathers the pages and the references in build/docs-source, and builds the site from there.
site_name: tokengraft
docs_dir: build/docs-source
site_dir: build/docs
strict: true
use_directory_urls: false
theme: { name: readthedocs, highlightjs: false }
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }
nav:
  - README.md
  - Start:
      - docs/installing.md
      - docs/tutorial.md
      - docs/glossary.md
  - How to:
      - docs/teach-a-language.md
      - docs/teach-a-gguf-file.md
      - docs/search-your-field.md
      - docs/shrink-an-embedding-model.md
      - docs/recommend-items.md
      - docs/own-loop.md
      - docs/gpu.md
      - docs/memory.md
  - Change a vocabulary:
      - docs/editing.md
      - docs/vocabularies.md
      - docs/initialisers.md
      - docs/doctor.md
      - docs/embeddings.md
      - docs/codes.md
  - Train:
      - docs/data.md
      - docs/training.md
      - docs/judging.md
      - docs/preferences.md
      - docs/adapting.md
      - docs/teachers.md
      - docs/adapters.md
      - docs/engram.md
      - docs/engram-adapter.md
      - docs/llopa.md
  - Run and export:
      - docs/running.md
      - docs/choices-and-beams.md
      - docs/quantising.md
      - docs/sentence-embeddings.md
      - docs/translations.md
      - docs/static-models.md
      - docs/tokenizer.md
      - docs/chat-templates.md
      - docs/formats.md
      - docs/gguf-reading.md
      - docs/gguf-editing.md
      - docs/gguf.md
      - docs/shipping-adapters.md
  - Reference:
      - docs/cli.md
      - docs/cpp.md
      - docs/python.md
      - Every C++ name: reference/cpp/index.html
      - Every Python name: reference/python/tokengraft.html
      - examples/README.md
  - The project:
      - docs/benchmarks.md
      - docs/architecture.md
      - CHANGELOG.md
      - packaging/THIRD-PARTY.md
