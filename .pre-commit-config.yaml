# The hooks run the tools of the active environment, so they match CI: pip install ".[dev]".
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^src/
        pass_filenames: false
      - id: import-rules
        name: import rules
        entry: lint-imports
        language: system
        files: ^src/
        pass_filenames: false
