"""Which network addresses a URL from a table may reach."""

import ipaddress
import socket
from typing import Any

_GLOBAL_UNICAST, _NAT64 = ipaddress.IPv6Network("2000::/3"), ipaddress.IPv6Network("64:ff9b::/96")
# Some versions of Python call these global: two blocks for protocols, and Azure's service for its own machines.
_NOT_PUBLIC = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "2001::/23", "168.63.129.16/32")))


class PrivateAddressError(OSError):
    pass


def is_public(text: str) -> bool:
    """An IPv6 address that wraps an IPv4 one is judged as that."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _NOT_PUBLIC)


def public_socket(resolved: tuple[Any, ...]) -> socket.socket:
    """For one result of `getaddrinfo`. Every connection starts here, so neither a redirect nor DNS gets round it."""
    family, kind, protocol, _, address = resolved
    if not is_public(address[0]):
        raise PrivateAddressError("the address is not public")
    return socket.socket(family, kind, protocol)
