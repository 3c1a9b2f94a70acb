site_name: colpali-rag API reference
docs_dir: docs/reference
use_directory_urls: false  # So that it can be read from disk.
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
nav:
  - index.md
  - llamaindex.md
  - langchain.md
  - service.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [shared, integrations]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "!^model_config$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
