package main

// The binary is static, so that it runs on any node.

// #cgo LDFLAGS: -static
import "C"
