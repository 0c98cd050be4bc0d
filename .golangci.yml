version: "2"
run:
  build-tags: [e2e, firecracker, soak, stockhost]
  timeout: 10m
linters:
  default: standard
  enable: [bodyclose, errorlint, gocognit, gocritic, lll, misspell, nestif, nilnil, revive, unconvert]
  settings:
    gocognit:
      min-complexity: 25
    gocritic:
      disable-all: true
      enabled-checks: [elseif, ifElseChain, initClause]
    lll:
      line-length: 120
    revive:
      rules:
        - name: indent-error-flow
        - name: superfluous-else
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
