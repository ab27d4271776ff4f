package packet

// The codes of CONNACK before MQTT 5 that the engine names.
const (
	RefusedIdentifier = 0x02
	LastRefusal       = 0x05
)

// The reason codes of MQTT 5 that the engine names.
const (
	ReasonNoSubscription     = 0x11
	ReasonContinueAuth       = 0x18
	ReasonReauthenticate     = 0x19
	FirstErrorCode           = 0x80
	ReasonMalformed          = 0x81
	ReasonProtocolError      = 0x82
	ReasonUnsupportedVersion = 0x84
	ReasonBadIdentifier      = 0x85
	ReasonKeepAliveTimeout   = 0x8D
	ReasonTakenOver          = 0x8E
	ReasonTopicInvalid       = 0x90
	ReasonOverReceiveMaximum = 0x93
	ReasonAliasInvalid       = 0x94
	ReasonTooLarge           = 0x95
	ReasonBadPayload         = 0x99
	ReasonNoRetain           = 0x9A
	ReasonNoQoS              = 0x9B
)

// The subscription options of MQTT 5. Older versions have only the QoS.
const (
	OptionQoS               = 0x03
	OptionNoLocal           = 0x04
	OptionRetainAsPublished = 0x08
	OptionRetainHandling    = 0x30
	OptionNoReplay          = 0x20
	OptionsReserved         = 0xc0
)
