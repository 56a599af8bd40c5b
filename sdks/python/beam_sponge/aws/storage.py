"""The bucket and the image repository. They are not in the stack, which needs what they hold."""

import subprocess
from pathlib import Path
from typing import Any

from beam_sponge.aws import release
from beam_sponge.aws.programs import Aws, AwsError, Failure, need, run, say

_RELEASES = "sponge-releases"
_ABORT_UPLOADS = {
    "ID": "abort-unfinished-uploads",
    "Status": "Enabled",
    "Filter": {"Prefix": ""},
    "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 7},
}


class Bucket:
    """By default, a stack has one of its own. Of any other, it touches only two folders."""

    def __init__(self, aws: Aws, stack: str, account: str, given: str | None) -> None:
        own = f"sponge-{stack}-{account}-{aws.region}"
        self._aws = aws
        self._account = account
        self.name = given or own
        self.is_own = self.name == own
        self.releases = f"{_RELEASES}/{stack}"

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def _call(self, action: str, **request: Any) -> Any:
        return self._aws.call("s3api", action, Bucket=self.name, **request)

    def exists(self) -> bool:
        """Fails if it belongs to another account, since anyone can take a free name."""
        try:
            found = self._call("head-bucket", ExpectedBucketOwner=self._account)
        except AwsError as error:
            if error.code == "404":
                return False
            if error.code == "403":
                raise Failure(
                    f"The bucket {self.name} is another account's, or closed to you. "
                    "Name one of your own with --bucket."
                ) from None
            raise
        if (region := found.get("BucketRegion", self._aws.region)) != self._aws.region:
            raise Failure(f"The bucket {self.name} is in {region}, not in {self._aws.region}.")
        return True

    def prepare(self) -> None:
        if not self.is_own:
            return
        if not self.exists():
            where = {"CreateBucketConfiguration": {"LocationConstraint": self._aws.region}}
            self._call("create-bucket", **({} if self._aws.region == "us-east-1" else where))
        code = "NoSuchLifecycleConfiguration"
        if not self._aws.call_unless(
            code, "s3api", "get-bucket-lifecycle-configuration", Bucket=self.name
        ):
            rules = {"Rules": [_ABORT_UPLOADS]}
            self._call("put-bucket-lifecycle-configuration", LifecycleConfiguration=rules)

    def sizes(self, prefix: str) -> list[int]:
        """Those of the objects whose keys begin so."""
        found = self._call("list-objects-v2", Prefix=prefix)
        return [each["Size"] for each in found.get("Contents", [])]

    def other_stack(self) -> str | None:
        """One that has a release here. It has the store too."""
        found = self._call("list-objects-v2", Prefix=f"{_RELEASES}/", Delimiter="/")
        folders = [each["Prefix"].rstrip("/") for each in found.get("CommonPrefixes", [])]
        return next((it.rpartition("/")[2] for it in folders if it != self.releases), None)

    def read(self, key: str) -> str | None:
        return self._aws.text("s3", "cp", self.url(key), "-") if self.sizes(key) else None

    def fetch_release(self, key: str, folder: Path) -> None:
        """All but its wheels."""
        self._aws.text("s3", "cp", "--recursive", self.url(key), str(folder), "--exclude=wheels/*")

    def publish_release(self, folder: Path, key: str) -> None:
        """Also removes what an earlier attempt has left there."""
        self._aws.text("s3", "sync", "--size-only", "--delete", str(folder), self.url(key))

    def remove_releases(self, but: str | None = None) -> None:
        spared = [f"--exclude={but}/*"] if but else []
        self._aws.text("s3", "rm", "--recursive", self.url(f"{self.releases}/"), *spared)

    def remove_if_empty(self) -> bool:
        """Parts of uploads go in any case, since they bill."""
        for upload in self._call("list-multipart-uploads").get("Uploads", []):
            self._call("abort-multipart-upload", Key=upload["Key"], UploadId=upload["UploadId"])
        is_empty = not self.sizes("")
        if is_empty:
            self._call("delete-bucket")
        return is_empty


def need_docker() -> None:
    need("docker", "Docker to build the functions' images")
    for check in (["docker", "info"], ["docker", "buildx", "version"]):
        done = subprocess.run(check, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"The functions' images need Docker with Buildx: {done.stderr.strip()}")


class Repository:
    """Its tags are the name of a release, a hyphen and an SDK."""

    def __init__(self, aws: Aws, stack: str) -> None:
        self._aws = aws
        self.name = f"sponge-{stack}"

    def _call(self, action: str, unless: str = "", **request: Any) -> Any:
        return self._aws.call_unless(unless, "ecr", action, repositoryName=self.name, **request)

    def _prepare(self) -> str:
        """Returns its address."""
        self._call("create-repository", unless="RepositoryAlreadyExistsException")
        found = self._aws.call("ecr", "describe-repositories", repositoryNames=[self.name])
        return str(found["repositories"][0]["repositoryUri"])

    def _tags(self) -> list[str]:
        return [it["imageTag"] for it in self._call("list-images")["imageIds"] if "imageTag" in it]

    def publish(self, folder: Path, contents: release.Contents, name: str) -> dict[str, str]:
        """Builds and pushes the images that it lacks. Returns the address of each SDK's."""
        address, present = self._prepare(), self._tags()
        images = {sdk: f"{address}:{name}-{sdk}" for sdk in contents.images()}
        for sdk, image in images.items():
            if f"{name}-{sdk}" in present:
                continue
            say(f"Building the image of the {sdk} function.")
            run(release.docker_build(folder, contents, sdk, image), "build the image")
            login = ["docker", "login", "--username=AWS", "--password-stdin", address.split("/")[0]]
            run(login, "log in to ECR", stdin=self._aws.text("ecr", "get-login-password"))
            run(["docker", "push", image], "push the image")
        return images

    def remove_images(self, but: str) -> None:
        for tag in self._tags():
            if not tag.startswith(f"{but}-"):
                self._call("batch-delete-image", imageIds=[{"imageTag": tag}])

    def remove(self) -> None:
        self._call("delete-repository", unless="RepositoryNotFoundException", force=True)
