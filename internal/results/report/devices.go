package report

import (
	"cmp"
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/results/web"
)

// maxListedDevices bounds the devices that a page lists. Those with faults come first.
const maxListedDevices = 50_000

func writeDevices(out *elementWriter, all []devices.Device) error {
	listed := make([]*devices.Device, len(all))
	for i := range all {
		listed[i] = &all[i]
	}
	slices.SortStableFunc(listed, func(a, b *devices.Device) int { return cmp.Compare(b.Findings, a.Findings) })
	plain := true
	for chunk := range slices.Chunk(listed[:min(len(listed), maxListedDevices)], batchSize) {
		batch := make([]devices.Device, len(chunk))
		for i, device := range chunk {
			batch[i] = forPage(*device)
		}
		if err := out.write("devices", batch, plain); err != nil {
			return err
		}
		plain = false
	}
	return nil
}

// forPage leaves out what the page does not show, and escapes what JSON cannot hold.
func forPage(d devices.Device) devices.Device {
	address := ""
	if len(d.Addresses) > 0 {
		address = d.Addresses[0]
	}
	d.Name, d.ClientID, d.Username, d.Subject = web.DeviceName(d.ClientID, address), "", web.Text(d.Username), ""
	d.Connections, d.Refusals = latest(d.Connections), latest(d.Refusals)
	d.Topics, d.Received, d.Subscriptions = slices.Clone(d.Topics), slices.Clone(d.Received), slices.Clone(d.Subscriptions)
	for _, topics := range [][]devices.Topic{d.Topics, d.Received} {
		for i := range topics {
			topics[i].Topic = web.Text(topics[i].Topic)
		}
	}
	for i := range d.Subscriptions {
		d.Subscriptions[i].Filter = web.Text(d.Subscriptions[i].Filter)
	}
	return d
}

func latest(connections []devices.Connection) []devices.Connection {
	return connections[:min(len(connections), 1)]
}
