"""infra/ on a real Kubernetes API server. No controller runs, so the test sets a RayJob's status by hand."""

import gzip
import json
import shutil
import subprocess

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.servers import free_port
from tests.support import ROOT, Cli, wait_until

NIGHTLY = "--as=system:serviceaccount:default:lakeloc-nightly"
DOCUMENTS = {each["kind"]: each for each in yaml.safe_load_all((ROOT / "infra/cronjob.yaml").read_text())}


def ray_job_definition(data):
    schema = json.loads(gzip.decompress((data / "kuberay/rayjobs.v1.schema.json.gz").read_bytes()))
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "rayjobs.ray.io"},
        "spec": {
            "group": "ray.io",
            "scope": "Namespaced",
            "names": {"kind": "RayJob", "plural": "rayjobs", "singular": "rayjob"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


@pytest.fixture(scope="module")
def kubectl(data, tmp_path_factory):
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl"))):
        pytest.skip("it needs etcd, kube-apiserver and kubectl")
    folder, port = tmp_path_factory.mktemp("kubernetes"), free_port()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))
    (folder / "tokens").write_text("test-token,admin,1,system:masters\n")
    etcd = f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
    api = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port={port} --cert-dir=. --endpoint-reconciler-type=none --authorization-mode=RBAC
        --token-auth-file=tokens --service-account-key-file=key --service-account-signing-key-file=key
        --service-account-issuer=test --service-cluster-ip-range=10.0.0.0/24 --enable-garbage-collector=false"""
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    servers = [subprocess.Popen(command.split(), **quiet) for command in (etcd, api)]
    access = f"--server=https://127.0.0.1:{port}", "--token=test-token", "--certificate-authority=apiserver.crt"

    def run(*arguments, given=None, check=True):
        command = ["kubectl", "--kubeconfig=/dev/null", "--cache-dir=cache", *access, *map(str, arguments)]
        outcome = subprocess.run(command, input=given, cwd=folder, capture_output=True, text=True, timeout=60)
        assert not (check and outcome.returncode), outcome.stderr
        return outcome

    try:
        wait_until(lambda: run("get", "--raw=/readyz", check=False).returncode == 0, 90)
        run("create", "--filename=-", given=json.dumps(ray_job_definition(data)))
        wait_until(lambda: run("get", "rayjobs", check=False).returncode == 0, 30)
        for name in ("service-account", "cronjob", "rayjob"):
            assert run("apply", "--validate=strict", "--filename", ROOT / f"infra/{name}.yaml").stderr == ""
        yield run
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_the_server_takes_the_pods_of_a_ray_job(kubectl):
    cluster = json.loads(kubectl("get", "rayjob/lakeloc-train-hcl", "-ojson").stdout)["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, "spec": group["template"]["spec"]}
        assert "created" in kubectl("create", "--dry-run=server", "--filename=-", given=json.dumps(pod)).stdout


@pytest.mark.parametrize(
    ("action", "answer"),
    [
        ("create rayjobs", "yes"),
        *((f"{verb} rayjobs/lakeloc-nightly", "yes") for verb in ("get", "watch", "delete")),
        ("delete rayjobs/lakeloc-train-hcl", "no"),
        ("get secrets", "no"),
        ("create pods", "no"),
    ],
)
def test_the_schedule_may_touch_only_its_own_ray_job(kubectl, action, answer):
    assert kubectl("auth", "can-i", *action.split(), NIGHTLY, check=False).stdout.strip() == answer


def test_two_nights_of_the_schedules_own_steps_with_its_own_rights(kubectl, tmp_path):
    (tmp_path / "nightly.yaml").write_text(DOCUMENTS["ConfigMap"]["data"]["nightly.yaml"])
    rendered = Cli("s3://example-bucket/lake")("submit", tmp_path / "nightly.yaml", "--kuberay").out
    (tmp_path / "rayjob.yaml").write_text(rendered)
    pod = DOCUMENTS["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    steps = {each["name"]: each.get("args") for each in pod["initContainers"] + pod["containers"]}

    def step(name, *more):
        arguments = [each.replace("/rendered", str(tmp_path)) for each in steps[name]]
        return kubectl(*arguments, *more, NIGHTLY, check=False)

    for result in ("FAILED", "SUCCEEDED"):
        assert [step(name).stderr for name in ("remove-the-last", "create")] == ["", ""]
        assert "timed out" in step("wait", "--timeout=1s").stderr
        status = {"status": {"jobStatus": result, "endTime": "2026-01-01T03:00:00Z"}}
        kubectl("patch", "rayjob/lakeloc-nightly", "--subresource=status", "--type=merge", "-p", json.dumps(status))
        assert step("wait").returncode == 0
        assert (step("succeeded").returncode == 0) == (result == "SUCCEEDED")
