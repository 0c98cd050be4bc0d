version: "2"
run:
  build-tags: [e2e, firecracker, soak]
  timeout: 10m
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, unconvert]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
