"""The signature on an order, and the key files behind it."""

import random
import subprocess

import pytest

from cps_edge.detect.mutes import Mute
from cps_edge.errors import BadInput, UserError
from cps_edge.orders.format import (
    Order,
    SetMutes,
    fingerprint,
    read_public_key,
    seal,
    unseal,
)
from cps_export.orders import read_private_key
from tests.brokers import program
from tests.edge.gateway.ordering import LATER
from tests.orders import make_key


def test_no_change_to_an_orders_text_passes(site_key):
    key, chance = read_private_key(site_key), random.Random(0)
    order = Order(gateway="gw", number=1, by="a\nb", action=SetMutes((Mute(source="é", until=LATER),)))
    payload = seal(order, key)
    assert unseal(payload, key.public_key(), "gw") == order
    for at in range(len(payload) - 3):  # The last are base64's padding.
        changed = bytearray(payload)
        changed[at] ^= chance.randrange(1, 256)
        for each in (changed, payload[:at]):
            with pytest.raises(BadInput):
                unseal(bytes(each), key.public_key(), "gw")


def test_keys_as_ssh_keygen_and_windows_write_them(site_key, tmp_path):
    public = site_key.with_suffix(".pub")
    listed = subprocess.run([program("ssh-keygen"), "-lf", public], capture_output=True, text=True).stdout
    for each in (site_key, public):
        (tmp_path / each.name).write_text(each.read_text(), "utf-8-sig", newline="\r\n")
    assert fingerprint(read_public_key(tmp_path / public.name)) in listed
    assert fingerprint(read_private_key(tmp_path / site_key.name).public_key()) in listed
    other = make_key(tmp_path / "ecdsa", "-t", "ecdsa")
    for read, path, why in [
        (read_public_key, site_key, "give the .pub file"),
        (read_public_key, other.with_suffix(".pub"), "no public Ed25519 key"),
        (read_public_key, tmp_path / "none", "cannot read"),
        (read_private_key, public, "without .pub"),
        (read_private_key, other, "no Ed25519 key"),
        (read_private_key, make_key(tmp_path / "locked", "-N", "secret"), "set CPS_KEY_PASSPHRASE"),
    ]:
        with pytest.raises(UserError, match=why):
            read(path)
