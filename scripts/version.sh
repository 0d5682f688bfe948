#!/bin/sh
# Prints the checkout's version in a form that dpkg and rpm both accept and order: 1.2.0, 1.3.0~rc1 or 1.2.0+7.g1a2b3c4.
if described=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
	echo "$described" | sed -E 's/^v//; s/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/; s/-/~/g'
elif commits=$(git rev-list --count HEAD 2>/dev/null); then
	echo "0.0.0+$commits.g$(git rev-parse --short HEAD)"
else
	echo 0.0.0
fi
