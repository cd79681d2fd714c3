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
            filters: ["!^_", "!_$", "!_request$", "!^get_metadata_routing$"]

nav:
  - index.md
  - Start: [concepts.md, tutorial.md, penguins.md]
  - Python: [table-models.md, estimators.md, tuning.md, trust.md, kernels.md, gaussian-processes.md, extending.md, scikit-learn.md, api.md]
  - Files and commands: [command-line.md, files.md, tables.md, honest-scores.md, report.md, model-files.md, export.md]
  - Speed and size: [engine.md, large-fits.md, centres.md, local.md, benchmarks.md, accuracy.md]
  - The paper: [lab.md, findings.md, data.md]
  - Help: [troubleshooting.md, architecture.md, development.md]
