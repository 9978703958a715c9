"""Produces a record that the client library would not: one whose header names are any bytes."""

import socket
import struct


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def _short(data):
    """With its length in front, as a zigzag varint of one byte."""
    assert len(data) < 64
    return bytes([2 * len(data)]) + data


def produce_raw(address, topic, key, value, headers):
    """To partition 0, with Produce version 3."""
    pairs = b"".join(_short(name) + _short(text) for name, text in headers)
    record = _short(bytes(3) + _short(key) + _short(value) + bytes([2 * len(headers)]) + pairs)
    body = struct.pack(">hiqqqhii", 0, 0, -1, -1, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(body) + 9, 0, 2, _crc32c(body)) + body
    request = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, 1, 5000, 1, len(topic)) + topic.encode()
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=10) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        reply = connection.recv(1000)
    error, offset = struct.unpack_from(">hq", reply, 22 + len(topic))
    assert error == 0
    return topic, 0, offset
