"""Runs the AWS CLI and other programs, and asks the user."""

import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any


class Failure(Exception):
    """Its text is for the user."""


class AwsError(Failure):
    """AWS, or its CLI, has refused a request."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        found = re.search(r"An error occurred \(([^)]+)\)", text)
        self.code = found[1] if found else None


def say(text: str = "") -> None:
    print(text, flush=True)


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise Failure("Nothing has been changed. Pass --yes to go on without a terminal.")
    try:
        answer = input(f"{question} [y/N] ")
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise Failure("Nothing has been changed.")


def need(program: str, what: str) -> None:
    if not shutil.which(program):
        raise Failure(f"This needs {what}, and `{program}` is not on the PATH.")


def run(command: list[str], purpose: str, stdin: str = "") -> None:
    """What it prints goes to the user."""
    status = subprocess.run(command, input=stdin, text=True).returncode
    if status:
        raise Failure(f"Cannot {purpose}: its program has ended with status {status}. See above.")


class Aws:
    """The AWS CLI, in one region."""

    def __init__(self, region: str | None, profile: str | None) -> None:
        need("aws", "the AWS CLI")
        self._profile = [f"--profile={profile}"] if profile else []
        region = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not region:
            command = ["aws", "configure", "get", "region", *self._profile]
            region = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        if not region:
            raise Failure("No AWS region is configured. Pass --region, or set AWS_REGION.")
        self.region = region

    def command(self, *words: str, region: str | None = None) -> list[str]:
        return ["aws", *words, f"--region={region or self.region}", *self._profile]

    def text(self, *words: str, region: str | None = None) -> str:
        """What a command prints."""
        command = self.command(*words, region=region)
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise AwsError(f"`aws {words[0]} {words[1]}` has failed: {done.stderr.strip()}")
        return done.stdout

    def call(self, api: str, action: str, region: str | None = None, **request: Any) -> Any:
        """One request, with all pages of its answer. As JSON, no value can be taken for a flag."""
        words = [api, action, "--output=json", "--cli-input-json", json.dumps(request)]
        return json.loads(self.text(*words, region=region) or "{}")

    def call_unless(self, code: str, api: str, action: str, **request: Any) -> Any:
        """The same, but None if it is refused with that `code`."""
        try:
            return self.call(api, action, **request)
        except AwsError as error:
            if error.code != code:
                raise
        return None
