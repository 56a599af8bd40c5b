"""Works out what a request asks of IAM, and whether a role's policies allow that.

It knows the requests that Sponge's VMs make, and refuses any other.
"""

import json
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl

ACCOUNT = "123456789012"


@dataclass(frozen=True)
class Need:
    action: str
    resource: str = "*"
    context: dict = field(default_factory=dict)


def _listed(value):
    return value if isinstance(value, list) else [value]


def _holds(operator, key, wanted, context):
    if key not in context:
        return False
    if operator in ("StringLike", "ArnEquals"):
        return any(fnmatchcase(context[key], pattern) for pattern in _listed(wanted))
    assert operator in ("StringEquals", "Bool"), operator
    return context[key] in _listed(wanted)


def _applies(statement, need):
    return (
        any(fnmatchcase(need.action, pattern) for pattern in _listed(statement["Action"]))
        and any(fnmatchcase(need.resource, pattern) for pattern in _listed(statement["Resource"]))
        and all(
            _holds(operator, key, wanted, need.context)
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
    )


def allows(statements, need):
    return {each["Effect"] for each in statements if _applies(each, need)} == {"Allow"}


def needs(service, region, request, client):
    """`request` is Werkzeug's. `client` gives clients that may look anything up."""
    body = request.get_data()
    arn = f"arn:aws:{service}:{region}:{ACCOUNT}"
    if service == "s3":
        return _of_s3(request, body)
    if service == "lambda":
        if request.path.rstrip("/").endswith("account-settings"):
            return [Need("lambda:GetAccountSettings")]
        name, route = request.path.split("/")[3:5]
        action = {"invocations": "InvokeFunction", "configuration": "GetFunctionConfiguration"}
        return [Need(f"lambda:{action[route]}", f"{arn}:function:{name}")]
    if target := request.headers.get("X-Amz-Target"):
        resource = f"{arn}:parameter{json.loads(body)['Name']}" if service == "ssm" else "*"
        return [Need(f"{service}:{target.partition('.')[2]}", resource)]
    form = dict(parse_qsl(body.decode()))
    action = f"{service}:{form['Action']}"
    if action == "cloudformation:SignalResource":
        (stack,) = client(service).describe_stacks(StackName=form["StackName"])["Stacks"]
        return [Need(action, stack["StackId"])]
    if action == "ec2:RunInstances":
        return _of_launch(form, region, client)
    if action == "ec2:TerminateInstances":
        found = client("ec2").describe_instances(InstanceIds=[form["InstanceId.1"]])
        instance = found["Reservations"][0]["Instances"][0]
        tags = {f"aws:ResourceTag/{tag['Key']}": tag["Value"] for tag in instance.get("Tags", [])}
        return [Need(action, f"{arn}:instance/{instance['InstanceId']}", tags)]
    return [Need(action)]


def _of_s3(request, body):
    bucket, _, key = request.path[1:].partition("/")
    arn = f"arn:aws:s3:::{bucket}"
    if "delete" in request.args:
        keys = re.findall(r"<Key>(.*?)</Key>", body.decode())
        return [Need("s3:DeleteObject", f"{arn}/{each}") for each in keys]
    if not key:
        assert request.method == "GET", request
        return [Need("s3:ListBucket", arn, {"s3:prefix": request.args.get("prefix", "")})]
    removal = "AbortMultipartUpload" if "uploadId" in request.args else "DeleteObject"
    action = {"GET": "GetObject", "HEAD": "GetObject", "DELETE": removal}
    found = [Need(f"s3:{action.get(request.method, 'PutObject')}", f"{arn}/{key}")]
    if source := request.headers.get("x-amz-copy-source"):
        found.append(Need("s3:GetObject", f"arn:aws:s3:::{source.lstrip('/')}"))
    return found


def _of_launch(form, region, client):
    """EC2 asks for each resource that the instance is made of."""
    (version,) = client("ec2").describe_launch_template_versions(
        LaunchTemplateName=form["LaunchTemplate.LaunchTemplateName"],
        Versions=[form["LaunchTemplate.Version"]],
    )["LaunchTemplateVersions"]
    data, arn = version["LaunchTemplateData"], f"arn:aws:ec2:{region}:{ACCOUNT}"
    template = f"{arn}:launch-template/{version['LaunchTemplateId']}"

    def use(resource, *, is_from_template=True):
        context = {"ec2:LaunchTemplate": template}
        context["ec2:IsLaunchTemplateResource"] = str(is_from_template).lower()
        return Need("ec2:RunInstances", resource, context)

    image = f"arn:aws:ec2:{region}::image/{form.get('ImageId', data['ImageId'])}"
    kinds = ["instance", "network-interface", "volume"]
    kinds += ["spot-instances-request"] if "InstanceMarketOptions" in data else []
    tags = {"ec2:CreateAction": "RunInstances"}
    for name, key in form.items():
        if re.fullmatch(r"TagSpecification\.1\.Tag\.\d+\.Key", name):
            tags[f"aws:RequestTag/{key}"] = form[name.removesuffix("Key") + "Value"]
    profile = data["IamInstanceProfile"]["Arn"].rpartition("/")[2]
    profile = client("iam").get_instance_profile(InstanceProfileName=profile)["InstanceProfile"]
    return [
        use(template),
        use(image, is_from_template="ImageId" not in form),
        use(f"{arn}:subnet/{form['SubnetId']}", is_from_template=False),
        *(use(f"{arn}:security-group/{group}") for group in data["SecurityGroupIds"]),
        *(use(f"{arn}:{kind}/*", is_from_template=False) for kind in kinds),
        Need("ec2:CreateTags", f"{arn}:instance/*", tags),
        Need("iam:PassRole", profile["Roles"][0]["Arn"]),
    ]
