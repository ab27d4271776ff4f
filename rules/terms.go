package rules

// terms holds what an MQTT 5 CONNECT and CONNACK announce.
type terms struct{}
