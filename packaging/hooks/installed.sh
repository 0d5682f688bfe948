#!/bin/sh
# Runs after an installation or an upgrade. Running sandboxes go on.
set -e

if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers sbxd.conf
else
	getent group sbxd >/dev/null || groupadd --system sbxd
fi

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	if [ "$(systemctl is-enabled sbxd.socket)" != masked ]; then
		systemctl start sbxd.socket
		systemctl try-restart sbxd.service
	fi
fi
