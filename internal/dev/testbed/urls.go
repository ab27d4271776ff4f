package testbed

// SecretURLs are mistyped in many ways, and each has S3CRET in its query or password.
var SecretURLs = []string{
	"https://127.0.0.1:1/mqtt?token=S3CRET", "mqtts://127.0.0.1:1/mqtt?token=S3CRET", "ws://127.0.0.1:1/mqtt?a=1,S3CRET",
	"127.0.0.1/mqtt?token=S3CRET", "ws://127.0.0.1:port/?S3CRET", "ws://127.0.0.1:99999/?t=S3CRET", "ws://127.0.0.1:1/%zz?t=S3CRET%",
	"ws:/127.0.0.1:1?t=a//S3CRET", `wss//127.0.0.1:1?t="S3CRET"`, "ws://127.0.0.1:1/?to=a@b&t=S3CRET", "ws://127.0.0.1:1/?t=a S3CRET",
	"redis://user:S3CRET@127.0.0.1:port", "rediss//user:S3CRET@127.0.0.1:1", "user:S3CRET@127.0.0.1:1", "http://S3CRET@127.0.0.1:1",
	"mqtt://user:S3CRET,x@127.0.0.1:1", "mqtt://user:a/S3CRET?b#c@127.0.0.1:1",
}
