package decode

const (
	bridgeBit = 0x80
	// firstErrorCode is the lowest MQTT 5 reason code that means failure.
	firstErrorCode = 0x80
	// lastV3Refusal is the highest CONNACK return code of MQTT 3.
	lastV3Refusal = 5
)

// headerFault returns what the fixed header alone shows to be unreadable.
func headerFault(p *Packet) Fault {
	beforeV5 := p.Version == V31 || p.Version == V311
	possible := true
	switch p.Type {
	case Publish:
		if p.Flags.QoS() == 3 {
			return Fault{Code: InvalidQoS, Field: FieldFlags}
		}
	case Puback, Pubrec, Pubrel, Pubcomp, Unsuback:
		possible = p.Remaining == 2 || p.Remaining > 2 && !beforeV5
	case Pingreq, Pingresp:
		possible = p.Remaining == 0
	case Disconnect:
		possible = p.Remaining == 0 || !beforeV5
	case Connack:
		possible = p.Remaining >= 2
	case Reserved:
		return Fault{Code: ReservedType, Field: FieldType}
	case Auth:
		if beforeV5 {
			return Fault{Code: ReservedType, Field: FieldType}
		}
	default:
	}
	if !possible {
		return Fault{Code: WrongLength, Field: FieldRemainingLength, Offset: 1}
	}
	return Fault{}
}

// parseBody reads all that follows the fixed header, up to a PUBLISH's payload.
func parseBody(p *Packet, body []byte) {
	c := cursor{rest: body, end: p.Size - p.Remaining + len(body)}
	switch p.Type {
	case Publish:
		c.publish(p)
	case Puback, Pubrec, Pubrel, Pubcomp:
		p.ID = c.u16(FieldPacketID)
		c.outcome(p)
	case Disconnect, Auth:
		c.outcome(p)
	case Connect:
		c.connect(p)
	case Connack:
		c.connack(p)
	case Subscribe, Unsubscribe:
		c.request(p)
	case Suback, Unsuback:
		c.requestAck(p)
	default:
	}
	c.finish()
	p.Fault = c.fault
	p.LongVarint = p.LongVarint || c.longVarint
}

func (c *cursor) publish(p *Packet) {
	p.Topic = c.prefixed(FieldTopic)
	if p.Flags.QoS() > 0 {
		p.ID = c.u16(FieldPacketID)
	}
	if p.Version == V5 {
		p.Properties = c.properties(FieldPropertyLength)
	}
}

// outcome reads the reason code and properties that MQTT 5 lets a sender leave off.
func (c *cursor) outcome(p *Packet) {
	if len(c.rest) > 0 {
		p.ReasonCode = c.u8(FieldReasonCode)
	}
	if len(c.rest) > 0 {
		p.Properties = c.properties(FieldPropertyLength)
	}
}

func (c *cursor) connect(p *Packet) {
	f := &p.Connect
	p.Version = UnknownVersion
	f.ProtocolName = c.prefixed(FieldProtocolName)
	f.Level = c.u8(FieldProtocolLevel)
	version := Version(f.Level &^ bridgeBit)
	if version < V31 || version > V5 {
		c.fail(UnknownProtocol, FieldProtocolLevel, c.offset()-1)
		return
	}
	p.Version = version
	f.Flags = ConnectFlags(c.u8(FieldConnectFlags))
	f.KeepAlive = c.u16(FieldKeepAlive)
	if version == V5 {
		p.Properties = c.properties(FieldPropertyLength)
	}
	f.ClientID = c.prefixed(FieldClientID)
	if f.Flags.Will() {
		if version == V5 {
			f.WillProperties = c.properties(FieldWillProperties)
		}
		f.WillTopic = c.prefixed(FieldWillTopic)
		f.WillPayload = c.prefixed(FieldWillPayload)
	}
	// In MQTT 3.1 the Remaining Length wins over these two flags.
	if f.Flags.Username() && (version != V31 || len(c.rest) > 0) {
		f.Username = c.prefixed(FieldUsername)
	}
	if f.Flags.Password() && (version != V31 || len(c.rest) > 0) {
		f.Password = c.prefixed(FieldPassword)
	}
}

func (c *cursor) connack(p *Packet) {
	p.AckFlags = c.u8(FieldAckFlags)
	p.ReasonCode = c.u8(FieldReasonCode)
	// A broker that does not speak the client's version refuses it in its own.
	switch short := len(c.rest) == 0; {
	case p.Version == V5 && short && p.ReasonCode != 0 && p.ReasonCode <= lastV3Refusal:
		p.Version = V311
	case !short && (p.ReasonCode >= firstErrorCode || p.Version == UnknownVersion):
		p.Version = V5
	}
	if p.Version == V5 {
		p.Properties = c.properties(FieldPropertyLength)
	}
}

// identified reads how a request and its ack both start. It reports whether the rest can be read.
func (c *cursor) identified(p *Packet) bool {
	p.ID = c.u16(FieldPacketID)
	switch p.Version {
	case V5:
		p.Properties = c.properties(FieldPropertyLength)
	case UnknownVersion:
		c.rest = nil
		return false
	default:
	}
	return true
}

func (c *cursor) request(p *Packet) {
	if !c.identified(p) {
		return
	}
	p.Filters = Filters{rest: c.rest, hasOptions: p.Type == Subscribe}
	for len(c.rest) > 0 {
		c.prefixed(FieldFilter)
		if p.Filters.hasOptions {
			c.u8(FieldOptions)
		}
	}
}

func (c *cursor) requestAck(p *Packet) {
	if c.identified(p) {
		p.Codes, c.rest = c.rest, nil
	}
}

// publishHeaderSize returns how many bytes of a PUBLISH's body precede the payload. If body ends too
// soon to tell, it returns a lower bound that exceeds len(body). A bad length yields the point at
// which the parser will find the fault.
func publishHeaderSize(p *Packet, body []byte) int {
	if len(body) < 2 {
		return min(2, p.Remaining)
	}
	size := 2 + int(body[0])<<8 + int(body[1])
	if size > p.Remaining {
		return 2
	}
	if p.Flags.QoS() > 0 {
		size += 2
	}
	if p.Version != V5 || size >= p.Remaining {
		return min(size, p.Remaining)
	}
	if len(body) <= size {
		return size + 1
	}
	length, width := readVarint(body[size:])
	switch {
	case width < 0:
		return size + maxVarintBytes
	case width == 0:
		return min(len(body)+1, p.Remaining)
	case size+width+length > p.Remaining:
		return size + width
	}
	return size + width + length
}
