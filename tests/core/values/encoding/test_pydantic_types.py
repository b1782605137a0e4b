from ipaddress import ip_address, ip_interface, ip_network

import pytest
from pydantic import BaseModel, IPvAnyAddress, Secret, SecretBytes, SecretStr

from headrace_core.values import Checker, Codec, to_json


class Host(BaseModel):
    address: IPvAnyAddress
    key: SecretStr


class Site(BaseModel):
    host: Host
    root: SecretStr


HOST = Host(address="10.0.0.1", key="hunter2")
ADDRESSES = [
    *map(ip_address, ["10.0.0.1", "fe80::1%eth0"]),
    *map(ip_network, ["10.0.0.0/8", "fd00::/8"]),
    *map(ip_interface, ["10.0.0.1/8", "fd00::1/8"]),
]


@pytest.mark.parametrize("value", [*ADDRESSES, SecretStr("hunter2"), SecretBytes(b"\xff"), Secret(5), HOST])
def test_addresses_and_secrets_keep_their_value_and_type(value):
    back = Codec().decode(Codec().encode(value))
    assert (back, type(back)) == (value, type(value))
    Checker(type(value)).check(back)


def test_an_address_prints_as_text_and_a_secret_as_stars():
    assert to_json(HOST) == {"address": "10.0.0.1", "key": "**********"}


def test_a_reader_without_the_class_still_hides_a_secret():
    class Pin(SecretStr): ...

    back = Codec(lenient=True).decode(Codec().encode(Pin("hunter2")))
    assert (to_json(back), back.get_secret_value()) == ("**********", "hunter2")


def test_secrets_in_data_from_outside_are_not_read_as_their_stars():
    site = Checker(Site).coerce({"host": HOST, "root": SecretStr("toor")})
    assert site == Site(host=HOST, root="toor")
