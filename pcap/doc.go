// Package pcap judges the MQTT connections in packet captures.
//
// It reads pcap and pcapng, plain or compressed, and live traffic on Linux. It takes off link
// layers and tunnels, reassembles IP and TCP, finds MQTT on any port, also under PROXY headers,
// TLS and WebSocket, and gives each stream to a rules.Engine in the order in which it was sent.
// What the capture lost is never taken for a fault, and a Summary says what was not inspected.
package pcap
