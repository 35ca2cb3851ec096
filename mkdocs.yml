site_name: airflow-provider-cdc
theme:
  name: readthedocs
  highlightjs: false

nav:
  - index.md
  - Start:
      - getting-started.md
      - dba.md
      - guarantees.md
  - Move data:
      - sync.md
      - extract.md
      - targets.md
      - consumers.md
      - export.md
  - Operate:
      - errors.md
      - cli.md
      - health.md
      - sensors.md
      - jobs.md
      - verify.md
  - Look up:
      - airflow.md
      - connections.md
      - platforms.md
      - feed.md
      - types.md
      - performance.md
  - Develop:
      - testing.md
      - real-server.md
      - architecture.md

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true
      dedent_subsections: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
