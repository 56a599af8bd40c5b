#!/bin/sh -e
# Installs the wheels of the release in this folder to /opt/sponge. It needs no network and compiles nothing.
# Usage: install.sh PYTHON

release=$(dirname "$0")

"$1" -m venv --clear /opt/sponge
/opt/sponge/bin/python -m pip install --quiet --disable-pip-version-check --no-cache-dir --no-compile \
    --no-index --find-links "$release/wheels" --require-hashes --requirement "$release/requirements.txt"
# Jobs cannot write bytecode there, and would compile Beam at each start. Some packages have files that are not valid Python.
/opt/sponge/bin/python -m compileall -qq -f -j 0 --invalidation-mode unchecked-hash /opt/sponge/lib || true
chmod -R a+rX /opt/sponge
