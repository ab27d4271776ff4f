// @ts-check
// Applications on MQTT.js that publish a reading again whenever its ack is late. The one argument is a job in JSON.
// It exits once every reading has been acknowledged.
const mqtt = require("mqtt");
const { setTimeout: sleep } = require("node:timers/promises");
const { connectOptions } = require("./profile");

/** @typedef {import("./profile").Profile} Profile */
/** @type {{profiles: Profile[], readings: number, timeoutMs: number}} */
const job = JSON.parse(process.argv[2]);

/** @param {Profile} profile */
async function run(profile) {
  const client = mqtt.connect(connectOptions(profile));
  client.on("error", () => {}); // Every cut is one.
  await new Promise((resolve) => client.once("connect", resolve));
  /** @type {(reading: number, timeout: number) => Promise<boolean>} */
  const publish = (reading, timeout) => {
    const late = sleep(timeout, false);
    const acked = client.publishAsync(profile.topic, String(reading), { qos: profile.qos }).then(() => true, () => late);
    return Promise.race([acked, late]);
  };
  for (let reading = 0; reading < job.readings; reading++) {
    let timeout = job.timeoutMs;
    while (!(await publish(reading, timeout))) timeout *= 2;
  }
}

Promise.all(job.profiles.map(run)).then(() => process.exit(0));
