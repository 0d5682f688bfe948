version: "2"
run:
  build-tags: [agents, containers, daily, faults, kits, kubernetes, measure, network, picture, released, vm, work]
linters:
  enable:
    - errorlint # a wrapped error must still be recognised
    - nilerr # an error that is dropped on purpose says why
    - nolintlint
    - unconvert
    - unparam
  settings:
    errcheck:
      exclude-functions:
        - os.Remove # used where the file may be gone already
        - (*bufio.Writer).WriteString # Flush reports the failure
  exclusions:
    presets: [std-error-handling] # Close and printing
    rules:
      - path: _test\.go # a mock's failure to write shows in what its client got
        linters: [errcheck]
formatters:
  enable: [gofmt]
