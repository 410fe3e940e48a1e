"""A real device's requests, verified by an independent implementation of RFC 9421 and RFC 9530."""

import base64
import dataclasses
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from http_message_signatures import HTTPMessageVerifier, InvalidSignature, MappingKeyResolver, algorithms

from ..bench.ara.home import Ara
from ..bench.ara.interfaces import Session
from ..bench.suites.fleet import enroll_second_device
from ..bench.support import serve_in_background
from .proxy import Proxy, Request

SIGNED_COMPONENTS = ("@method", "@authority", "@path", "@query", "content-digest")


def test_every_request_of_a_device_verifies(ara: Ara) -> None:
    proxy, workspace = Proxy(ara.url), ara.home / "remote"
    workspace.mkdir()
    with serve_in_background(proxy) as url, enroll_second_device(ara, url, workspace) as device:
        device.start_agent(ara)
        Session(ara.rpc, project=workspace.name).apply_command(
            "file.write", {"path": "a.txt", "content": "é\n"}
        )
    requests = [request for request in proxy.requests if "/v1/device/" in request.url]
    assert {"enroll", "hello", "poll"} <= {request.url.split("/")[5] for request in requests}

    enroll_request = requests[0]
    key = Ed25519PublicKey.from_public_bytes(
        base64.b64decode(json.loads(enroll_request.body)["keys"]["signing"])
    )
    keys = MappingKeyResolver(public_keys={"new": key, device.device: key}, private_keys={})
    verifier = HTTPMessageVerifier(signature_algorithm=algorithms.ED25519, key_resolver=keys)

    def verify_and_get_nonce(request: Request) -> str | None:
        [verified] = verifier.verify(request, require_components=SIGNED_COMPONENTS, body=request.body)
        return verified.nonce

    assert len({verify_and_get_nonce(request) for request in requests} - {None}) == len(requests)
    for altered in ({"body": enroll_request.body + b" "}, {"url": enroll_request.url + "?a"}):
        with pytest.raises(InvalidSignature):
            verify_and_get_nonce(dataclasses.replace(enroll_request, **altered))
