# What needs root gets it from sudo, unless you are root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
GO_TEST := go test $(if $(SUDO),-exec 'sudo --preserve-env env PATH=$(PATH) GOCACHE=$(shell go env GOCACHE) GOMODCACHE=$(shell go env GOMODCACHE)')
RACE ?= -race
FUZZ_TIME ?= 30s

CLANG_VERSION := 16
LINT := build/golangci-lint-v2.15.0
export BPF2GO_CC := clang-$(CLANG_VERSION)
export BPF2GO_STRIP := llvm-strip-$(CLANG_VERSION)
export BPF2GO_CFLAGS = -I/usr/include/$(shell gcc -print-multiarch)

.PHONY: build demo deps test test-agents test-kernels bench fuzz generate lint clean

build:
	go build -o build/sbxd ./cmd/sbxd

demo: build
	$(SUDO) build/sbxd verify

deps:
	scripts/deps.sh test
	scripts/unpack.sh squid-openssl ufw firewalld

test: deps
	$(GO_TEST) $(RACE) -count=1 -timeout 20m ./...

test-agents: deps
	scripts/agents.sh
	$(GO_TEST) -tags agents -count=1 -timeout 20m -run Agents ./tests

bench: build
	$(SUDO) bench/run.sh

test-kernels: build
	scripts/deps.sh kernels
	tests/kernels/run.sh build/sbxd $(CURDIR)/build/kernels 6.1 6.12

fuzz:
	$(GO_TEST) -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) ./sni
	$(GO_TEST) -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) ./internal/policy
	$(GO_TEST) -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) ./bpf

generate:
	scripts/deps.sh generate
	go generate ./...

lint: $(LINT)
	go vet -tags faults,agents ./...
	$(LINT) run
	go mod tidy -diff

$(LINT):
	GOBIN=$(CURDIR)/build go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(lastword $(subst -, ,$@))
	mv build/golangci-lint $@

clean:
	rm -rf build
