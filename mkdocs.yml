# `make docs` gathers the pages in build/manual, laid out as in the checkout, so that their links hold in both places.
site_name: monai-vstain
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            extensions: [docs/docstrings.py]
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
not_in_nav: /bundles/
nav:
  - Overview: README.md
  - Staining:
      - docs/pairing.md
      - docs/training.md
      - docs/evaluation.md
      - docs/inference.md
      - docs/trust.md
      - docs/markers.md
      - docs/unpaired.md
      - docs/recolouring.md
  - Analysis:
      - docs/nuclei.md
      - docs/stepff.md
      - docs/msr.md
      - docs/qc.md
      - docs/viewer.md
      - docs/study.md
  - Other systems:
      - docs/formats.md
      - docs/cluster.md
      - docs/sharing.md
      - docs/monai.md
  - Reference:
      - docs/inputs.md
      - docs/options.md
      - docs/details.md
      - reference.md
      - docs/benchmarks.md
  - tutorials/README.md
  - CHANGELOG.md
  - CONTRIBUTING.md
