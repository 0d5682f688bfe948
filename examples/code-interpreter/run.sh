#!/bin/sh
# Runs the Python program on standard input. The status is the program's, or 124 if it took too long.
# The deny rules close even what ~/.config/sbxd/policy.json allows.
exec sbxd run -q --workspace none --deny '**,0.0.0.0/0,::/0' --on-deny refuse \
	--timeout 30s --memory 512m --cpus 1 --pids 64 -- python3 -I -
