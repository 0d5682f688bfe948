# Run by `make package`, in the tree that stage.sh lays out.
name: sbxd
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The sbxd project
description: |
  Sandbox for coding agents and other untrusted commands
  Runs a command with a copy-on-write view of one project, behind a firewall
  that allows names and not addresses. Keys stay outside the sandbox.
overrides:
  deb: { suggests: [qemu-system-x86 | qemu-system-arm, virtiofsd] }
  rpm: { suggests: [qemu-kvm, virtiofsd] }
scripts:
  postinstall: hooks/installed.sh
  preremove: hooks/removing.sh
  postremove: hooks/removed.sh
contents:
  - { src: etc/sbxd/config.json, dst: /etc/sbxd/config.json, type: config|noreplace }
  - { src: usr/bin/sbxd, dst: /usr/bin/sbxd }
  - { src: sbxd, dst: /usr/bin/sbxd-runc, type: symlink, file_info: { mode: 0777 } }
  - { src: usr/lib/systemd/system/sbxd.*, dst: /usr/lib/systemd/system/ }
  - { src: ../sbxd.socket, dst: /usr/lib/systemd/system/sockets.target.wants/sbxd.socket, type: symlink, file_info: { mode: 0777 } }
  - { src: usr/lib/sysusers.d/sbxd.conf, dst: /usr/lib/sysusers.d/sbxd.conf }
  - { src: usr/share/doc/sbxd, dst: /usr/share/doc/sbxd, type: tree }
  - { src: usr/share/man/man1/*, dst: /usr/share/man/man1/ }
  - { src: usr/share/bash-completion/completions/sbxd, dst: /usr/share/bash-completion/completions/sbxd }
  - { src: usr/share/fish/vendor_completions.d/sbxd.fish, dst: /usr/share/fish/vendor_completions.d/sbxd.fish }
  - { src: usr/share/zsh/site-functions/_sbxd, dst: /usr/share/zsh/vendor-completions/_sbxd, packager: deb }
  - { src: usr/share/zsh/site-functions/_sbxd, dst: /usr/share/zsh/site-functions/_sbxd, packager: rpm }
