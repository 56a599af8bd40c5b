"""What an account has in a region: instance types, their zones and prices, and quotas."""

import json
from dataclasses import dataclass

from beam_sponge.aws.programs import Aws, AwsError, Failure

# The service's own guess.
_DOLLARS_PER_VCPU_HOUR = 0.063
# The quotas on the vCPUs of the standard families.
_ON_DEMAND, _SPOT = "L-1216C47A", "L-34B43A08"
_STANDARD_FAMILIES = tuple("acdhimrtz")
# The defaults of max_functions and max_vms.
_AMPLE_FUNCTIONS, _AMPLE_WORKERS = 100, 10


@dataclass(frozen=True)
class InstanceType:
    name: str
    vcpus: int
    zones: frozenset[str]
    dollars_per_hour: float
    # Why that is only a guess, if it is.
    doubt: str | None


def account_id(aws: Aws) -> str:
    return str(aws.call("sts", "get-caller-identity")["Account"])


def newest_image(aws: Aws, architecture: str) -> str:
    name = f"/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-{architecture}"
    return str(aws.call("ssm", "get-parameter", Name=name)["Parameter"]["Value"])


def instance_type(aws: Aws, name: str, architecture: str) -> InstanceType:
    wanted = [{"Name": "instance-type", "Values": [name]}]
    found = aws.call("ec2", "describe-instance-types", Filters=wanted)["InstanceTypes"]
    if [each["InstanceType"] for each in found] != [name]:
        raise Failure(f"{aws.region} has no instance type {name!r}.")
    if architecture not in found[0]["ProcessorInfo"]["SupportedArchitectures"]:
        raise Failure(f"{name} does not run {architecture}. Change it, or --architecture.")
    vcpus = found[0]["VCpuInfo"]["DefaultVCpus"]
    offerings = aws.call(
        "ec2", "describe-instance-type-offerings", LocationType="availability-zone", Filters=wanted
    )
    # Local Zones are listed too, and have longer names.
    zones = [each["Location"] for each in offerings["InstanceTypeOfferings"]]
    zones = [zone for zone in zones if zone[:-1] == aws.region]
    try:
        price, doubt = _list_price(aws, name), None
    except Failure as failure:
        price = round(_DOLLARS_PER_VCPU_HOUR * vcpus, 4)
        doubt = f"The price of {name} is guessed from its vCPUs. {failure}"
    return InstanceType(name, vcpus, frozenset(zones), price, doubt)


def _list_price(aws: Aws, name: str) -> float:
    terms = {
        "instanceType": name,
        "regionCode": aws.region,
        "operation": "RunInstances",
        "tenancy": "Shared",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
    }
    filters = [{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in terms.items()]
    nearest = {"eu": "eu-central-1", "ap": "ap-south-1"}.get(aws.region[:2], "us-east-1")
    found = aws.call("pricing", "get-products", nearest, ServiceCode="AmazonEC2", Filters=filters)
    for product in map(json.loads, found["PriceList"]):
        for term in product["terms"]["OnDemand"].values():
            for dimension in term["priceDimensions"].values():
                if dollars := float(dimension["pricePerUnit"].get("USD", 0)):
                    return dollars
    raise Failure("AWS's price list does not have it.")


def subnets(aws: Aws, ids: list[str]) -> tuple[str, dict[str, str]]:
    """Their VPC, and the zone of each."""
    found = aws.call("ec2", "describe-subnets", SubnetIds=sorted(set(ids)))["Subnets"]
    if len({subnet["VpcId"] for subnet in found}) != 1:
        raise Failure("The subnets must all be in one VPC.")
    return found[0]["VpcId"], {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in found}


def check_quotas(aws: Aws, vm: InstanceType, worker: InstanceType, *, spot: bool) -> list[str]:
    """Returns warnings. Fails if not even the service's VM may run."""
    try:
        return _check_vcpus(aws, vm, worker, spot) + _check_functions(aws)
    except AwsError as error:
        return [f"The account's quotas are unknown. {error}"]


def _check_vcpus(aws: Aws, vm: InstanceType, worker: InstanceType, spot: bool) -> list[str]:
    if not all(each.name.startswith(_STANDARD_FAMILIES) for each in (vm, worker)):
        return ["These instance types have quotas of their own, which are not checked."]

    def quota(code: str) -> int:
        found = aws.call("service-quotas", "get-service-quota", ServiceCode="ec2", QuotaCode=code)
        return int(found["Quota"]["Value"])

    def advice(code: str) -> str:
        return f"Ask for more of {code} under Amazon EC2 in Service Quotas."

    on_demand = quota(_ON_DEMAND)
    if on_demand < vm.vcpus:
        raise Failure(
            f"The account may run {on_demand} vCPUs in {aws.region}, and {vm.name} has "
            f"{vm.vcpus}. {advice(_ON_DEMAND)}"
        )
    room = (quota(_SPOT) if spot else on_demand - vm.vcpus) // worker.vcpus
    if room >= _AMPLE_WORKERS:
        return []
    return [
        f"The quota of vCPUs has room for at most {room} workers, so a long burst may stay on "
        f"functions. {advice(_SPOT if spot else _ON_DEMAND)}"
    ]


def _check_functions(aws: Aws) -> list[str]:
    limit = aws.call("lambda", "get-account-settings")["AccountLimit"]
    free = limit.get("UnreservedConcurrentExecutions", limit["ConcurrentExecutions"])
    if free >= _AMPLE_FUNCTIONS:
        return []
    return [
        f"The account may run only {free} functions at once. Ask for more "
        '"Concurrent executions" under AWS Lambda in Service Quotas.'
    ]
