import json

import pytest

from harness.api import build_object
from harness.cluster import CSV, OLM_OPERATOR
from harness.releases import (
    MIDDLE,
    get_deployment_spec,
    get_main_container,
    get_pod_spec,
    list_real_tags,
    load_sample,
    read_yaml_documents,
)
from olm_upgrade.core.documents import parse_documents
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.redaction import Masker, has_redacted_text, mask_urls, mask_user_url
from olm_upgrade.manifests.fields import format_field_value, format_path, list_field_changes
from olm_upgrade.manifests.merge import merge_three_way
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.manifests.summaries import describe_kept_changes, summarize_field_changes

SECRET = "hunter2pass"


def build_arguments_edit(*templates):
    return lambda obj, secret: (
        get_main_container(obj).setdefault("args", []).extend(template.replace("X", secret) for template in templates)
    )


def build_variable_edit(name, value):
    return lambda obj, secret: (
        get_main_container(obj).setdefault("env", []).append({"name": name, "value": value.replace("X", secret)})
    )


def build_container_edit(**fields):
    return lambda obj, secret: get_main_container(obj).update(json.loads(json.dumps(fields).replace("X", secret)))


CREDENTIAL_EDITS = {
    "shell": build_container_edit(command=["/bin/sh", "-c", "agent --token=X"]),
    "set": build_arguments_edit("--set", "password=X"),
    "bare": build_arguments_edit("--debug=true", "token=X"),
    "after a switch": build_arguments_edit("--debug", "token=X"),
    "header": build_arguments_edit("--header", "Api-Key: X"),
    "header in one word": build_arguments_edit("--header Api-Key: X"),
    "attached": build_arguments_edit("-pX"),
    "leading dash": build_arguments_edit("--login", "-X"),
    "innocent flag": build_arguments_edit("--upstream=X"),
    "proxy": build_variable_edit("HTTPS_PROXY", "user:p/X@proxy:3128"),
    "proxy with an at sign": build_variable_edit("https_proxy", "http://me@corp:X@w@proxy:3128"),
    "proxy with a token": build_variable_edit("HTTPS_PROXY", "X@proxy:3128"),
    "proxy with a space": build_variable_edit("HTTPS_PROXY", "http://me:X too@proxy:3128"),
    "word after a switch": build_arguments_edit("--debug", "X"),
    "key in a flag": build_arguments_edit("--tls-key=X"),
    "innocent variable": build_variable_edit("OPERATOR_SEED", "X"),
    "hook": build_container_edit(lifecycle={"postStart": {"exec": {"command": ["curl", "-u", "me:X"]}}}),
    "probe header": build_container_edit(
        livenessProbe={"httpGet": {"port": 1, "httpHeaders": [{"name": "A", "value": "X"}]}}
    ),
    "probe query": build_container_edit(livenessProbe={"httpGet": {"port": 1, "path": "/up?k=X"}}),
    "annotation": lambda obj, secret: obj["metadata"].update(
        annotations={"config": json.dumps({"auth": {"pw": secret}})}
    ),
    "label": lambda obj, secret: obj["metadata"].update(labels={"a": f"pin={secret}"}),
    "pod annotation": lambda obj, secret: get_deployment_spec(obj)["template"]["metadata"].update(
        annotations={"name": secret}
    ),
    "volume": lambda obj, secret: get_pod_spec(obj).update(
        volumes=[{"name": "v", "csi": {"driver": "d", "volumeAttributes": {"key": secret}}}]
    ),
    "sidecar": lambda obj, secret: get_pod_spec(obj)["containers"].append(
        {"name": "s", "image": "s:1", "args": [f"-t={secret}"]}
    ),
    "a field of the future": lambda obj, secret: get_pod_spec(obj).update(
        license={"key": secret, "url": f"https://a/{secret}"}
    ),
}


@pytest.mark.parametrize("key", [OLM_OPERATOR, CSV])
@pytest.mark.parametrize("location", CREDENTIAL_EDITS)
def test_no_diff_conflict_or_message_shows_a_credential(location, key):
    plain, live, target = (load_sample(MIDDLE)[key] for _ in range(3))
    CREDENTIAL_EDITS[location](live, SECRET)
    CREDENTIAL_EDITS[location](target, "hunter3other")
    plain, live, target = map(normalize_object, (plain, live, target))
    changes = [*list_field_changes(plain, live), *list_field_changes(live, target), *list_field_changes({}, live)]
    conflicts = merge_three_way([plain], live, target).conflicts
    outputs = [
        [(format_path(change.path), change.before, change.after) for change in changes],
        [
            (
                format_path(c.path),
                format_field_value(key[0], c.path, c.live),
                format_field_value(key[0], c.path, c.target),
            )
            for c in conflicts
        ],
        summarize_field_changes(key[0], changes),
        describe_kept_changes(key[0], merge_three_way([plain], live, plain).kept),
        Masker([live])(f"Invalid value: {json.dumps(live)}"),
    ]
    assert conflicts and "hunter" not in str(outputs)
    assert has_redacted_text(live) and not has_redacted_text(plain)


@pytest.mark.parametrize("location", ["shell", "set", "header", "annotation", "innocent variable"])
def test_a_log_line_that_quotes_just_the_credential_is_masked(location):
    deployment = load_sample(MIDDLE)[OLM_OPERATOR]
    CREDENTIAL_EDITS[location](deployment, SECRET)
    assert Masker([deployment])(f"olm-operator: {SECRET} was rejected") == "olm-operator: *** was rejected"


def test_allowlisted_text_is_not_masked_in_messages():
    deployment = load_sample(MIDDLE)[OLM_OPERATOR]
    build_variable_edit("WHO", "olm-operator")(deployment, "")
    deployment["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(deployment)}
    message = "olm-operator cannot pull registry.example/sample/olm:v0.91.0"
    assert Masker([deployment])(message) == message


@pytest.mark.parametrize("kind", ["Secret", "ConfigMap"])
def test_data_is_redacted_whatever_its_key(kind):
    obj = build_object(kind, "olm/x", data={"name": SECRET, "image": SECRET})
    assert SECRET not in str(list_field_changes({}, obj)) + Masker([obj])(SECRET)


def test_a_proxys_host_and_upstreams_flags_are_shown():
    before, after = (load_sample(MIDDLE)[OLM_OPERATOR] for _ in range(2))
    build_variable_edit("HTTPS_PROXY", "http://me:X@proxy:3128")(after, SECRET)
    build_arguments_edit("-v=4", "--tls-key", "/srv/tls.key")(after, "")
    assert [change.after for change in list_field_changes(before, after)] == [
        "-v=4",
        "--tls-key /srv/tls.key",
        '{"name": "HTTPS_PROXY", "value": "http://***@proxy:3128"}',
    ]


def test_nothing_that_upstream_ships_is_redacted(real_releases):
    for tag in list_real_tags():
        assert [
            o["kind"] for o in read_yaml_documents(real_releases / tag / "olm.yaml") if has_redacted_text(o)
        ] == [], tag


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("http://me:p@ss/w0rd@proxy:3128", "http://***@proxy:3128"),
        ("via me:secret@proxy:3128", "via ***@proxy:3128"),
        ('"me:p/w@proxy"', '"***@proxy"'),
        ("https://token@host/a", "https://***@host/a"),
        ("https://host/file?X-Amz-Signature=abc failed", "https://host/file?*** failed"),
        ("Authorization: Bearer abcdefghijklmnop", "Authorization: Bearer ***"),
        ("quay.io/olm:v1@sha256:abc", "quay.io/olm:v1@sha256:abc"),
        ("olm:v1@sha256:abc", "olm:v1@sha256:abc"),
        ("by: me@corp.example", "by: me@corp.example"),
    ],
)
def test_credentials_in_urls_are_masked_and_images_are_not(text, masked):
    assert mask_urls(text) == masked


@pytest.mark.parametrize("location", ["htp://u:X@h/a", "http:/u:X@h", "u:X@h", "https://u:a X@h", "h.example/a?sig=X"])
def test_a_mistyped_source_is_masked(location):
    assert SECRET not in mask_user_url(location.replace("X", SECRET))


@pytest.mark.parametrize("value", [f"!{SECRET}", f"*{SECRET}", f"@{SECRET}", f'"{SECRET}\\q"', f"a: {SECRET}: b"])
def test_a_password_that_breaks_the_yaml_is_not_quoted(value):
    with pytest.raises(Refused) as raised:
        parse_documents(f"password: {value}".encode(), "file")
    assert SECRET not in raised.value.message
