"""paho's client, made safe from the two kinds of message that would come back with the session at each start.

Only this module touches paho's private parts, and it is why paho's version is pinned.
"""

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.properties import VariableByteIntegers

from cps_edge.mqtt.settings import Address

_CHUNK = 65_536
_LONGEST_HEAD = 2 + 65_535 + 2
"""A topic and a packet id."""


class PahoClient(paho.Client):
    """paho would hold a message whole, up to 256 MB, and hang up over properties that it cannot parse.

    Here an oversize message arrives with `max_payload + 1` zeros, so that it is rejected for its size, and no
    message has properties. `on_message` must not send anything.
    """

    def __init__(self, address: Address, v5: bool, client_id: str, clean: bool, max_payload: int) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if v5 else clean,
            protocol=paho.MQTTv5 if v5 else paho.MQTTv311,
            transport="websockets" if address.path else "tcp",
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self._max_payload, self._max_packet = max_payload, max_payload + _LONGEST_HEAD

    def obey_keepalive(self, limits: object) -> None:
        """paho 2.1 ignores the keepalive that a broker sets in its answer to the login."""
        self._keepalive = getattr(limits, "ServerKeepAlive", self._keepalive)

    def _handle_disconnect(self) -> None:
        # paho 2.1 reads the broker's reason only from a packet that it takes for three bytes or more.
        if self._in_packet["remaining_length"] in (1, 2):
            self._in_packet["remaining_length"] = 3
        super()._handle_disconnect()

    def _sock_recv(self, bufsize: int) -> bytes:
        if bufsize > _CHUNK:
            bufsize = _CHUNK
            del self._in_packet["packet"][self._max_packet :]
            if isinstance(self._sock, paho._WebsocketWrapper):
                _forget_what_was_read(self._sock)
        return super()._sock_recv(bufsize)

    def _handle_publish(self) -> MQTTErrorCode:
        packet, protocol = self._in_packet["packet"], self._protocol
        start = 2 + (packet[0] << 8 | packet[1]) + (2 if self._in_packet["command"] & 0b0110 else 0)
        if self._in_packet["remaining_length"] > self._max_packet:
            packet[start:] = bytes(self._max_payload + 1)
        elif protocol == paho.MQTTv5:
            lengths = VariableByteIntegers.decode(packet[start : start + 4])  # type: ignore[no-untyped-call]
            del packet[start : start + sum(lengths)]
        # Without its properties, it is a packet of MQTT 3.1.1.
        self._protocol = paho.MQTTv311
        try:
            return super()._handle_publish()
        finally:
            self._protocol = protocol


def _forget_what_was_read(websocket: paho._WebsocketWrapper) -> None:
    """paho also holds a WebSocket frame whole. Turn it into a frame of only what is still unread."""
    frame, read = websocket._readbuffer, websocket._payload_head
    if read > _CHUNK:  # So long a frame has its length in bytes 2 to 9.
        frame[2 : 10 + read] = (int.from_bytes(frame[2:10]) - read).to_bytes(8)
        websocket._payload_head = 0
