"""Bare gRPC calls to an estimator on loopback, for what our client would never send or show."""

import pytest

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.settings.files import TlsFiles

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


async def ask(port, method, request, credentials=None):
    """The number that it answers. The request may be bytes."""
    target = f"127.0.0.1:{port}"
    if credentials:
        channel = grpc.aio.secure_channel(target, credentials, _OPTIONS)
    else:
        channel = grpc.aio.insecure_channel(target, _OPTIONS)
    message = request if isinstance(request, bytes) else request.SerializeToString()
    async with channel:
        response = method.response.FromString(
            await channel.unary_unary(method.path)(message, timeout=30)
        )
    return getattr(response, response.DESCRIPTOR.fields[0].name)


async def refusal_of(asking):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await asking
    return f"{raised.value.code().name}: {raised.value.details()}"


def unschedulable_request(cluster, resource, key, threshold_seconds):
    """What Karmada's descheduler sends."""
    reference = pb.ObjectReference(
        api_version=resource.api_version, kind=resource.kind, namespace=key.namespace, name=key.name
    )
    return pb.UnschedulableRequest(
        cluster=cluster, resource=reference, threshold_nanoseconds=threshold_seconds * 10**9
    )


def only_generation(generation, request):
    """A copy with only the "old" fields, or only the "new"."""
    copy = type(request).FromString(request.SerializeToString())
    dropped = "old_" if generation == "new" else ""
    for each in getattr(copy, "components", [copy]):
        each.requirements.ClearField(f"{dropped}requests")
        each.requirements.node_claim.ClearField(f"{dropped}node_affinity")
        each.requirements.node_claim.ClearField(f"{dropped}tolerations")
    return copy


def write_tls(folder, authority):
    """Files for loopback from a trustme authority, which is the clients' too."""
    files = TlsFiles(
        folder / "tls.crt", folder / "tls.key", folder / "ca.crt", certificate_setting=""
    )
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(files.certificate)
    issued.private_key_pem.write_to_path(files.key)
    authority.cert_pem.write_to_path(files.authority)
    return files
