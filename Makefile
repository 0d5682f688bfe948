CLANG_VERSION := 16
export BPF2GO_CC := clang-$(CLANG_VERSION)
export BPF2GO_STRIP := llvm-strip-$(CLANG_VERSION)
export BPF2GO_CFLAGS = -I/usr/include/$(shell gcc -print-multiarch)

generate:
	go generate ./...
