#!/bin/sh -e
# Installs a release on Amazon Linux 2023, as root, and has the VM's logs sent to CloudWatch.
#
# It needs AWS_REGION, LOG_GROUP, and RELEASE: the s3:// address of a folder that `beam-sponge aws release` has made.
# The system's packages come from the repository that the AMI is locked to, and all else from the release. So every VM
# gets the same, and one whose AMI has the release already installs nothing.

agent=/opt/aws/amazon-cloudwatch-agent/bin/amazon-cloudwatch-agent-ctl
folder=/opt/sponge-release

if [ "$(cat /opt/sponge/release 2>/dev/null)" != "$RELEASE" ]; then
    rm -rf "$folder"
    aws s3 cp --recursive --only-show-errors "$RELEASE/" "$folder"
    . "$folder/versions"
    # At a first boot, the update of Session Manager's agent may hold the lock on packages.
    tries=0
    until dnf install -y amazon-cloudwatch-agent "python$PYTHON_VERSION" \
        ${JAVA_VERSION:+"java-$JAVA_VERSION-amazon-corretto-headless"}; do
        tries=$((tries + 1))
        [ $tries -lt 6 ]
        sleep 5
    done
    sh -e "$folder/install.sh" "python$PYTHON_VERSION"
    echo "$RELEASE" >/opt/sponge/release
fi

# /tmp is in memory here, so data that does not fit there goes to /var/tmp.
cat >/usr/local/bin/beam-sponge <<END
#!/bin/sh
export AWS_REGION=$AWS_REGION AWS_DEFAULT_REGION=$AWS_REGION TMPDIR=/var/tmp SPONGE_PYTHON_MAIN=beam_sponge.worker
exec /opt/sponge/bin/beam-sponge "\$@"
END
chmod 755 /usr/local/bin/beam-sponge

# A worker writes to the log of its boot.
cat >/etc/sponge-logs.json <<END
{"logs": {"force_flush_interval": 1, "logs_collected": {"files": {"collect_list": [
  {"file_path": "/var/log/cloud-init-output.log", "log_group_name": "$LOG_GROUP", "log_stream_name": "{instance_id}/boot"},
  {"file_path": "/var/log/beam-sponge.log", "log_group_name": "$LOG_GROUP", "log_stream_name": "{instance_id}/service"}
]}}}}
END
"$agent" -a fetch-config -m ec2 -c file:/etc/sponge-logs.json -s
