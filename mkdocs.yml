site_name: lightning-amnesic
site_description: Does a model use a property, or only encode it?
strict: true
use_directory_urls: false  # so that the site also opens from disk
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions: [pymdownx.superfences, tables, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {heading_level: 3, show_root_heading: true, show_root_full_path: false, show_source: false, members: false}
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - words.md
      - counterfactuals.md
      - shortcuts.md
      - scan.md
      - choices.md
      - heads.md
      - replies.md
      - matching.md
      - comparing.md
      - erasers.md
      - clusters.md
  - Explanation: [method.md, known-answers.md, replication.md]
  - Reference:
      - configuration.md
      - data.md
      - models.md
      - results.md
      - api.md
      - performance.md
      - glossary.md
      - upgrading.md
      - architecture.md
