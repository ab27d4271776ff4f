// @ts-check
// A device on MQTT.js. Its one argument is a profile in JSON.
// It publishes each line of its input, and prints "ready" once subscribed and "got PAYLOAD" for each message.
const mqtt = require("mqtt");
const readline = require("node:readline");
const { connectOptions } = require("./profile");

/** @type {import("./profile").Profile} */
const profile = JSON.parse(process.argv[2]);
const { topic, qos } = profile;

/** @type {<T>(properties: T) => {properties?: T}} */
const inV5 = (properties) => (profile.version === 5 ? { properties } : {});

const client = mqtt.connect({
  ...connectOptions(profile, { topicAliasMaximum: 5 }),
  connectTimeout: 3000,
  resubscribe: false,
  // Above QoS 0 it replays an alias from its last connection, and the broker disconnects it for ever.
  autoAssignTopicAlias: qos === 0,
  will: { topic: `wills/${profile.id}`, payload: Buffer.from("gone"), qos: 1, ...inV5({ willDelayInterval: 1 }) },
});
client.on("connect", () =>
  client.subscribe(topic, { qos, ...inV5({ subscriptionIdentifier: 7 }) }, (error) => error || console.log("ready")),
);
client.on("message", (_topic, payload) => console.log("got", payload.toString()));
client.on("error", (error) => console.error(error.message));

readline
  .createInterface({ input: process.stdin })
  .on("line", (line) => client.publish(topic, line, { qos, ...inV5({ contentType: "text/plain", userProperties: { unit: "°C" } }) }))
  .on("close", () => client.end());
