"""An AWS account on loopback: moto, behind a gate that enforces the roles and one region.

The gate also answers the few requests that moto does not know.
"""

import ast
import contextlib
import functools
import io
import json
import logging
import os
import re
import subprocess
import threading
import time
import urllib.request
from unittest import mock

import boto3
import iam
from moto.cloudformation import parsing
from moto.core.config import default_user_config
from moto.ec2.models.vpcs import VPC
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

REGION = "eu-west-1"
# The access key of the user. Any other is the name of a role's policy in the template.
USER = "user"
DOLLARS_PER_HOUR = {"m7i.large": 0.11, "m7i.xlarge": 0.22, "c7i.2xlarge": 0.39}


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)
    return value


def _json(value, status=200, **headers):
    return Response(json.dumps(value), status, headers, mimetype="application/json")


@contextlib.contextmanager
def _mended_cloudformation():
    """moto updates resources whose condition is false, and deletes a VPC without its subnets."""
    update = parsing.parse_and_update_resource

    def update_if_present(name, resource, resources, **where):
        return resources[name] and update(name, resource, resources, **where)

    with (
        mock.patch.object(parsing, "parse_and_update_resource", update_if_present),
        mock.patch.object(VPC, "delete_from_cloudformation_json", lambda *_: None),
    ):
        yield


class Account(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        default_user_config["lambda"]["use_docker"] = False
        self.enter_context(_mended_cloudformation())
        self._moto = DomainDispatcherApplication(create_backend_app)
        server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{server.port}"
        self.client = functools.cache(self._client)
        self.vcpus, self.functions_at_once = 64, 1000
        # By function, the URL of the emulator that runs it. Each takes one invocation at a time.
        self.emulators = {}
        self._invoking = set()
        self._lock = threading.RLock()
        # The role and the action of each allowed request; the others; and the boots' signals.
        self.allowed, self.refused, self.signals = set(), [], []

    def _client(self, service):
        keys = {"aws_access_key_id": USER, "aws_secret_access_key": "testing"}
        with self._lock:
            return boto3.client(service, REGION, endpoint_url=self.url, **keys)

    def env(self, who):
        """It names no region."""
        keys = {"AWS_ACCESS_KEY_ID": who, "AWS_SECRET_ACCESS_KEY": "testing"}
        endpoint = {"AWS_ENDPOINT_URL": self.url, "AWS_ALLOW_HTTP": "true"}
        return {**keys, **endpoint, "AWS_EC2_METADATA_DISABLED": "true"}

    def sponge(self, *arguments, program=None, env=None, cwd=None, status=0):
        """Runs `beam-sponge aws` as the user, and returns what it has printed."""
        command = [program or os.environ["SPONGE_BIN"], "aws", *arguments]
        env = {**os.environ, **self.env(USER), "AWS_REGION": REGION, **(env or {})}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        done = subprocess.run(command, env=env, cwd=cwd, text=True, **pipes)
        print("$", *command, f"\n{done.stdout}", flush=True)
        assert done.returncode == status and "Traceback" not in done.stdout
        return done.stdout

    def instances(self, tag):
        """Those that are alive, and have that tag."""
        filters = [{"Name": "tag-key", "Values": [tag]}]
        found = self.client("ec2").describe_instances(Filters=filters)["Reservations"]
        found = [instance for each in found for instance in each["Instances"]]
        return [instance for instance in found if instance["State"]["Name"] == "running"]

    def statements(self, name):
        """Those of the policy with that name, in whichever role has it."""
        client = self.client("iam")
        for role in (role["RoleName"] for role in client.list_roles()["Roles"]):
            if name in client.list_role_policies(RoleName=role)["PolicyNames"]:
                policy = client.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]
                # moto keeps a template's policies as the text of a Python dictionary.
                return (ast.literal_eval(policy) if isinstance(policy, str) else policy)[
                    "Statement"
                ]
        return []

    def _serve(self, environ, start_response):
        request = Request(environ)
        body = request.get_data()
        environ.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))})
        scope = re.search(
            r"Credential=([^/]+)/\d+/([^/]+)/([^/]+)/", request.headers["Authorization"]
        )
        who, region, service = scope.groups()
        answer = self._refuse(who, region, service, request) or self._answer(service, request)
        return (answer or self._moto)(environ, start_response)

    def _refuse(self, who, region, service, request):
        if who == USER:
            return None
        if region != REGION:
            refused = [f"{service} in {region}"]
        else:
            needs, statements = (
                iam.needs(service, region, request, self.client),
                self.statements(who),
            )
            refused = [need for need in needs if not iam.allows(statements, need)]
            self.allowed.update((who, need.action) for need in needs if need not in refused)
        self.refused += [(who, each) for each in refused]
        return Response("<Error><Code>AccessDenied</Code></Error>", 403) if refused else None

    def _answer(self, service, request):
        body = request.get_data()
        if service == "pricing":
            terms = {each["Field"]: each["Value"] for each in json.loads(body)["Filters"]}
            if not (dollars := DOLLARS_PER_HOUR.get(terms["instanceType"])):
                return _json({"PriceList": []})
            dimensions = {"hour": {"pricePerUnit": {"USD": str(dollars)}}}
            product = {"terms": {"OnDemand": {"term": {"priceDimensions": dimensions}}}}
            return _json({"PriceList": [json.dumps(product)]})
        if service == "servicequotas":
            return _json({"Quota": {"Value": self.vcpus}})
        if service == "cloudformation" and b"Action=SignalResource" in body:
            self.signals.append(request.form["Status"])
            return Response("<SignalResourceResponse/>")
        if service == "lambda" and "account-settings" in request.path:
            return _json({"AccountLimit": {"ConcurrentExecutions": self.functions_at_once}})
        if service == "lambda" and request.path.endswith("/invocations"):
            emulator = self.emulators.get(request.path.split("/")[3])
            return emulator and self._invoke(emulator, body)
        return None

    def _invoke(self, emulator, payload):
        with self._lock:
            if emulator in self._invoking:
                reason = {"Reason": "ConcurrentInvocationLimitExceeded"}
                return _json(reason, 429, **{"x-amzn-ErrorType": "TooManyRequestsException"})
            self._invoking.add(emulator)
        try:
            route = f"{emulator}/2015-03-31/functions/function/invocations"
            with urllib.request.urlopen(route, payload) as answer:
                return Response(answer.read(), mimetype="application/json")
        finally:
            self._invoking.remove(emulator)
