"""The controller's ports are its own from the start, though the Gateway listens only later."""

import socket

import pytest

from arcfleet_agent.engines.endpoint import free_port
from arcfleet_controller.server import reserved_ports
from arcfleet_controller.settings import ControllerSettings
from arcfleet_proto.errors import BadInput
from arcfleet_proto.invites import split_address


def test_a_chosen_port_is_kept_for_the_gateway(tmp_path):
    asked = ControllerSettings(tmp_path, "", "127.0.0.1:0", "127.0.0.1:0", "")
    with reserved_ports(asked) as settings:
        assert settings.public_address == settings.listen != settings.http
        for address in map(split_address, (settings.listen, settings.http)):
            with socket.socket() as other, pytest.raises(OSError, match="in use"):
                other.bind(address)
            socket.create_server(address).close()


def test_one_port_for_both_is_refused(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    asked = ControllerSettings(tmp_path, "", address, address, "")
    with pytest.raises(BadInput, match="give each its own"), reserved_ports(asked):
        pass
