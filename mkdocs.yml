site_name: proficio
site_description: Item response models, latent regression and plausible values

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - toc:
      permalink: true

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@4/tex-mml-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            inherited_members: true
            members_order: source

nav:
  - Home: index.md
  - Getting started:
      - tutorial.md
      - recipes.md
      - glossary.md
      - r.md
      - translation.md
  - The agencies' files:
      - studies.md
      - naep.md
      - timss.md
      - pisa.md
      - piaac.md
      - iea-studies.md
  - Data:
      - own-data.md
      - expressions.md
      - designs.md
      - item-tables.md
      - formats.md
  - New plausible values:
      - latent-regression.md
      - recovery.md
      - reconditioning.md
      - conditioning.md
      - export.md
      - process-data.md
      - multilevel.md
      - distributions.md
  - Analysis:
      - analysis.md
      - groups.md
      - regression.md
      - missing-data.md
      - trends.md
      - publishing.md
  - Your own test:
      - item-review.md
      - calibration.md
      - constraints.md
      - raters.md
      - testlets.md
      - explanatory.md
      - scores.md
      - linking.md
      - operational.md
  - Reference:
      - command-line.md
      - reference.md
      - api.md
      - methods.md
      - validation.md
      - speed.md
      - limits.md
      - bibliography.md
  - Development:
      - architecture.md
      - derivation.md
      - contributing.md
