"""The floor: paho sends each message back, with no model.

python echo.py PORT QOS [--protocol 5]
"""

import argparse

import paho.mqtt.client as paho

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("qos", type=int)
parser.add_argument("--protocol", choices=["5", "3.1.1"], default="3.1.1")
args = parser.parse_args()

protocol = paho.MQTTv5 if args.protocol == "5" else paho.MQTTv311
client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol)
client.on_connect = lambda *_: client.subscribe("sensors/#", args.qos)
client.on_subscribe = lambda *_: print("Online", flush=True)
client.on_message = lambda _client, _data, message: client.publish("answers", message.payload, args.qos)
client.connect("127.0.0.1", args.port)
client.loop_forever()
