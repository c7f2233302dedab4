site_name: crgnn
site_description: Node embeddings for graphs with no labels
site_dir: build/docs
use_directory_urls: false  # So that the pages also open from the disk.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
extra_css: [style.css]
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

nav:
  - Overview: index.md
  - Installing: install.md
  - Guides:
      - Predicting labels: guides/classifying.md
      - From a database to a forecast: guides/churn.md
      - Recommending: guides/recommending.md
      - Finding fraud in payments: guides/payments.md
      - A network with no features: guides/featureless.md
  - Graphs and vectors:
      - files.md
      - events.md
      - types.md
      - schemas.md
      - databases.md
      - usage.md
      - large.md
      - prepared.md
      - gpu.md
      - pytorch.md
  - Tasks:
      - classify.md
      - forecasts.md
      - clusters.md
      - links.md
      - serving.md
      - report.md
      - leaks.md
  - Background:
      - glossary.md
      - method.md
      - results.md
      - performance.md
      - reproducing.md
      - architecture.md
  - API reference:
      - reference/crgnn.md
      - reference/tasks.md
      - reference/nn.md
      - reference/objectives.md
      - reference/ops.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # It reads the source and imports nothing, so the build needs no kernels.
            allow_inspection: false
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
