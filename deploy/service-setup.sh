#!/bin/sh -e
# Starts the service under systemd, on a VM that has run vm-setup.sh and has /etc/beam-sponge/service.toml.
# Usage: service-setup.sh PARAMETER, which names the cluster's key in Parameter Store.

key=/etc/beam-sponge/key

id beam-sponge >/dev/null 2>&1 || useradd --system beam-sponge

# The first VM of a stack stores its key. For each later one that is refused, and it takes the stored one.
install -m 600 -o beam-sponge /dev/null "$key"
od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n' >"$key"
aws ssm put-parameter --name "$1" --type SecureString --value "file://$key" >/dev/null || true
aws ssm get-parameter --name "$1" --with-decryption --query Parameter.Value --output text >"$key"

install -m 644 "$(dirname "$0")/beam-sponge.service" /etc/systemd/system/
mkdir -p /etc/systemd/system/beam-sponge.service.d /etc/logrotate.d
cat >/etc/systemd/system/beam-sponge.service.d/aws.conf <<'END'
[Unit]
# A service that keeps failing ends its VM, and the group starts another.
StartLimitIntervalSec=600
StartLimitBurst=10
StartLimitAction=poweroff

[Service]
Restart=always
RestartSec=5
StandardOutput=append:/var/log/beam-sponge.log
END
cat >/etc/logrotate.d/beam-sponge <<'END'
/var/log/beam-sponge.log {
    daily
    rotate 3
    copytruncate
    missingok
}
END
systemctl daemon-reload
systemctl enable --now beam-sponge
