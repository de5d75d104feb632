//! Tests of who may connect. The command line's tests cover whole sessions.

use crate::relay::Workers;
use crate::server::{self, Settings};
use crate::wire::{PIECE_BYTES, Piece, start_runtime};
use crate::{Client, Token, client};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

#[test]
fn only_loopback_goes_without_tls() {
    for (address, is_private) in [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("[::]:1", false)] {
        assert_eq!(server::require_privacy(address.parse().unwrap(), false).is_ok(), is_private);
        assert!(server::require_privacy(address.parse().unwrap(), true).is_ok());
        assert_eq!(client::endpoint(address, None).is_ok(), is_private);
    }
    assert!(client::endpoint("localhost:1", None).is_ok());
    for address in ["localhost.invalid:1", "localhost:1@board.invalid:1", "localhost", "http://localhost:1"] {
        assert!(client::endpoint(address, None).is_err(), "{address}");
    }
}

#[test]
fn a_token_is_long_and_whole() {
    for text in ["", "short", "sixteen letters or more"] {
        assert!(Token::new(text).is_err());
    }
    let token = Token::new("0123456789abcdef").unwrap();
    assert!(token.is_in(b"Bearer 0123456789abcdef"));
    assert!(!token.is_in(b"Bearer 0123456789abcde") && !token.is_in(b"Bearer 0123456789abcdeg") && !token.is_in(b""));
}

#[test]
fn a_wrong_token_is_refused_before_the_upload_is_read() {
    let [right, wrong] = ["0123456789abcdef", "0123456789abcdeg"].map(|text| Token::new(text).unwrap());
    // This worker would read without end.
    let workers = Workers::new(["sh", "-c", "cat >/dev/null"].map(Into::into).into(), Duration::from_secs(60));
    let settings = Settings { address: "127.0.0.1:0".parse().unwrap(), token: right.clone(), identity: None, workers };
    let (announce, address) = mpsc::channel();
    std::thread::spawn(move || server::serve(settings, |address| announce.send(address.to_string()).unwrap()));
    let address = address.recv().unwrap();

    // Gives the call's status, and how many pieces of a long upload had left when it stalled or ended.
    let upload = |token| {
        let client = Client::open(&address, token, None).unwrap();
        let (taken, piece) = (Arc::new(AtomicUsize::new(0)), Piece { data: vec![0; PIECE_BYTES].into(), runs: 0 });
        let counter = taken.clone();
        let pieces = std::iter::repeat_n(piece, 16).inspect(move |_| _ = counter.fetch_add(1, Ordering::SeqCst));
        let status = start_runtime()
            .unwrap()
            .block_on(async { client.call(tokio_stream::iter(pieces)).await?.message().await.map(drop) });
        (status.map_err(|status| status.code()), taken.load(Ordering::SeqCst))
    };
    assert_eq!(upload(right), (Ok(()), 16));
    let (status, taken) = upload(wrong);
    assert_eq!(status, Err(tonic::Code::Unauthenticated));
    // HTTP/2 lets a client fill its window and its own buffer unasked.
    assert!(taken <= 4, "{taken}");
}
