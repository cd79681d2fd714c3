site_name: ridgeless
site_description: Exact kernel machines behind scikit-learn's interface
site_dir: build/site
use_directory_urls: false  # The site then opens from a folder, with no server.
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs

markdown_extensions:
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            force_inspection: true  # The estimators share parts of their docstrings.
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_", "!_$", "!_request$", "!^get_metadata_routing$", "!^wrap$"]

nav:
  - index.md
  - concepts.md
  - tables.md
  - arrays.md
  - gaussian-processes.md
  - large-data.md
  - trust.md
  - saving.md
  - command-line.md
  - benchmarks.md
  - paper.md
  - api.md
  - contributing.md
