site_name: bayesgp
site_description: Gaussian-process models with any noise
use_directory_urls: false
strict: true
validation: {anchors: warn}
exclude_docs: "*.py\n__pycache__"
hooks: [docs/hooks.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, md_in_html, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members: false
            extensions: [docs/docstrings.py]
            docstring_section_style: list
            docstring_options: {warnings: false}
nav:
  - index.md
  - Start:
      - tutorial.md
      - glossary.md
      - coming-from.md
  - Model:
      - models.md
      - formulas.md
      - kernels.md
      - your-own-model.md
      - recipes.md
  - Fit:
      - methods.md
      - large-data.md
      - machines.md
  - Judge:
      - effects.md
      - reports.md
      - contrast.md
      - evidence.md
  - Use:
      - command-line.md
      - saved-format.md
      - scikit-learn.md
  - Examples:
      - notebooks/README.md
      - reports/README.md
  - Check:
      - performance.md
      - reports/verdicts.md
      - reports/luck.md
      - reports/calibration.md
      - reports/kuss-rasmussen.md
      - reports/rvm-tables.md
  - Look up:
      - reference.md
      - inside.md
      - architecture.md
      - CHANGELOG.md
not_in_nav: /notebooks/*
