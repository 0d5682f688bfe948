# What needs root gets it from sudo, unless you are root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
GO_TEST := go test $(if $(SUDO),-exec 'sudo --preserve-env env PATH=$(PATH) GOCACHE=$(shell go env GOCACHE) GOMODCACHE=$(shell go env GOMODCACHE)')
RACE ?= -race
FUZZ_SECONDS ?= 30
# The slowest tests that need the race detector, which test-slow runs in place of test.
SLOW := AFaultAtAnyStep|ManyStarts|TenThousand|EveryOneOfManyShort|LargeDownload|RandomFileOperations|AReusedBaseline
SLOW := ^Test($(SLOW)|CopyInBothDirections|GitPushWithEither|ApplyWithFullDisks|AnIdleNetworkWorker|Firewalld|UFW|TheClientsExamples)

CLANG_VERSION := 16
LINT := build/golangci-lint-v2.15.0
NFPM := build/nfpm-v2.48.0
APIDIFF := build/apidiff-v0.0.0-20261211212107-2c960c75c82f
RELEASED := $(addprefix build/released/,$(shell grep -Eo '^[0-9a-f]{40}' tests/released/commits))
ARCH ?= $(shell go env GOHOSTARCH)
VERSION ?= $(shell scripts/version.sh)
IMAGE ?= sbxd.internal/sbxd-kube:latest
PREFIX ?= /usr/local
TREE = build/stage/sbxd-$(VERSION)-linux-$(ARCH)
INSTALL = $(if $(DESTDIR),,$(SUDO)) env PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)'
export BPF2GO_CC := clang-$(CLANG_VERSION)
export BPF2GO_STRIP := llvm-strip-$(CLANG_VERSION)
export BPF2GO_CFLAGS = -I/usr/include/$(shell gcc -print-multiarch)

.PHONY: build demo stage package install uninstall deps test test-slow test-unit test-work test-daily test-network test-kits test-vm test-containers test-kubernetes test-daemonset bench-kubernetes image test-released test-agents test-kernels test-install test-package bench picture fuzz generate lint clean

build:
	go build -o build/sbxd ./cmd/sbxd
	ln -sf sbxd build/sbxd-runc

demo: build
	$(SUDO) build/sbxd verify

stage:
	rm -rf build/stage
	packaging/stage.sh $(TREE) $(VERSION) $(ARCH)

image:
	packaging/build.sh build/image $(VERSION) $(ARCH) sbxd-kube sbxd
	mkdir -p dist
	go run ./deploy/image dist/sbxd-kube-$(ARCH).tar $(IMAGE) $(ARCH) build/image/sbxd-kube build/image/sbxd

package: stage $(NFPM)
	mkdir -p dist
	cd $(TREE) && for format in deb rpm; do \
		ARCH=$(ARCH) VERSION=$(VERSION) $(CURDIR)/$(NFPM) package -f $(CURDIR)/packaging/nfpm.yaml -p $$format -t $(CURDIR)/dist || exit; \
	done
	tar -C build/stage --owner=0 --group=0 --sort=name -czf dist/$(notdir $(TREE)).tar.gz $(notdir $(TREE))

install: stage
	$(INSTALL) $(TREE)/install.sh

uninstall:
	$(INSTALL) packaging/install.sh uninstall

deps:
	scripts/deps.sh test
	scripts/unpack.sh squid-openssl ufw firewalld

test: deps
	$(GO_TEST) $(RACE) -count=1 -timeout 20m -skip '$(SLOW)' ./...

test-slow: deps
	$(GO_TEST) $(RACE) -count=1 -timeout 20m -run '$(SLOW)' ./tests

test-unit:
	go test -tags unit $(if $(SUDO),,-exec '"$(CURDIR)/scripts/unprivileged.sh"') -count=1 -timeout 2m \
		$$(go list -tags unit ./... | grep -Ev '^sbxd/tests(/|$$)')

test-work: deps
	$(GO_TEST) -tags work -count=1 -timeout 20m \
		-run "^($$(scripts/tagged.sh work))$$" ./tests ./internal/files/...

test-daily: deps
	$(GO_TEST) -tags daily -count=1 -timeout 20m -run "^($$(scripts/tagged.sh daily))$$" ./tests

test-network: deps
	scripts/deps.sh network
	$(GO_TEST) -tags network -count=1 -timeout 20m -run "^($$(scripts/tagged.sh network))$$" ./tests

test-kits: deps
	scripts/deps.sh kits
	scripts/playwright.sh
	$(GO_TEST) -tags kits -count=1 -timeout 20m -run "^($$(scripts/tagged.sh kits))$$" ./tests

test-vm: deps
	scripts/deps.sh kernels
	scripts/deps.sh qemu-$(ARCH)
	scripts/docker.sh
	for series in 6.1 6.12; do tests/kernels/unpack.sh $(CURDIR)/build/kernels $(ARCH) $$series >/dev/null || exit; done
	$(GO_TEST) -tags vm -count=1 -timeout 30m -run "^($$(scripts/tagged.sh vm))$$" ./tests

test-containers: deps
	scripts/deps.sh containers
	scripts/docker.sh
	scripts/devcontainer.sh
	$(GO_TEST) -tags containers -count=1 -timeout 20m -run "^($$(scripts/tagged.sh containers))$$" ./tests

test-kubernetes: deps image
	scripts/kubernetes.sh
	$(GO_TEST) -tags kubernetes -count=1 -timeout 20m -run "^($$(scripts/tagged.sh kubernetes))$$" ./tests

test-daemonset: image
	scripts/deps.sh kernels
	scripts/deps.sh guest
	scripts/kubernetes.sh
	kernel=$$(tests/kernels/unpack.sh $(CURDIR)/build/kernels amd64 6.1) && \
		$(SUDO) tests/daemonset/run.sh dist/sbxd-kube-amd64.tar $(IMAGE) build/kubernetes $(CURDIR)/build/guest/daemonset $$kernel

bench-kubernetes: deps image
	scripts/kubernetes.sh
	$(GO_TEST) -tags kubernetes,measure -count=1 -timeout 30m -v -run TestMeasureACluster ./tests

test-released: build $(APIDIFF) $(RELEASED)
	scripts/deps.sh test
	scripts/apidiff.sh $(APIDIFF) $(RELEASED)
	$(GO_TEST) -tags released -count=1 -timeout 10m ./tests/released

build/released/%: | $(APIDIFF)
	scripts/released.sh $* $@ $(APIDIFF)

test-agents: deps
	scripts/agents.sh
	$(GO_TEST) -tags agents -count=1 -timeout 20m -run "^($$(scripts/tagged.sh agents))$$" ./tests

bench: build
	bench/run.sh

picture: deps
	$(GO_TEST) -tags picture -count=1 -run TestDrawThePicture ./tests

test-kernels: stage
	scripts/deps.sh kernels
	scripts/deps.sh qemu-$(ARCH)
	tests/kernels/run.sh $(TREE)/usr/bin/sbxd $(CURDIR)/build/kernels $(ARCH) 6.1 6.12

test-install: package
	scripts/deps.sh packages
	SUDO=$(SUDO) tests/package/unpacked.sh dist $(VERSION) $(ARCH)

test-package: package
	scripts/deps.sh kernels
	scripts/deps.sh guest
	kernel=$$(tests/kernels/unpack.sh $(CURDIR)/build/kernels amd64 6.1) && \
		$(SUDO) tests/package/run.sh dist/sbxd_$(VERSION)_amd64.deb $(CURDIR)/build/guest $$kernel

fuzz:
	scripts/fuzz.sh $(FUZZ_SECONDS) $(GO_TEST) -fuzzminimizetime 100x

generate:
	scripts/deps.sh generate
	go generate ./...

lint: $(LINT)
	go vet -tags faults,agents,containers,daily,kits,kubernetes,manuals,measure,network,picture,released,vm,work ./...
	$(LINT) run
	go mod tidy -diff

$(LINT):
	GOBIN=$(CURDIR)/build go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(lastword $(subst -, ,$@))
	mv build/golangci-lint $@

$(NFPM):
	GOBIN=$(CURDIR)/build go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(lastword $(subst -, ,$@))
	mv build/nfpm $@

$(APIDIFF):
	GOBIN=$(CURDIR)/build go install golang.org/x/exp/cmd/apidiff@$(@:build/apidiff-%=%)
	mv build/apidiff $@

clean:
	[ ! -e build/guest ] || $(SUDO) rm -rf build/guest
	rm -rf build dist
