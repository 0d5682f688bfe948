package main

// The binary is static, so that it can be PID 1 in any root filesystem.

// #cgo LDFLAGS: -static
import "C"
