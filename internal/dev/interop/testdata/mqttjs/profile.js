// @ts-check

/** @typedef {{id: string, host: string, port: number, topic: string, version: 3|4|5, qos: 0|1|2, clean: boolean, keepAlive: number}} Profile */

/**
 * @param {Profile} profile
 * @param {object} properties are further ones for a CONNECT of MQTT 5
 * @returns {import("mqtt").IClientOptions}
 */
exports.connectOptions = (profile, properties = {}) => ({
  host: profile.host,
  port: profile.port,
  clientId: profile.id,
  protocolId: profile.version === 3 ? "MQIsdp" : "MQTT",
  protocolVersion: profile.version,
  clean: profile.clean,
  keepalive: profile.keepAlive,
  reconnectPeriod: 100,
  ...(profile.version === 5 ? { properties: { sessionExpiryInterval: profile.clean ? 0 : 300, ...properties } } : {}),
});
