"""Mail in the forms that common clients and servers give it."""

from textwrap import dedent

BOT, ED = "bot@example.com", "ed@example.org"


def mail(body="yes", **headers):
    """A header of None is left out. The body may be bytes."""
    usual = {"From": f"Ed <{ED}>", "To": BOT, "Subject": "Re: Publish?", "Message_ID": "<r1@example.org>"}
    lines = [f"{name.replace('_', '-')}: {value}\n" for name, value in (usual | headers).items() if value]
    content = body if isinstance(body, bytes) else dedent(body).encode()
    return ("".join(lines).encode() + b"\n" + content).replace(b"\n", b"\r\n")


def multipart(kind, *parts, **headers):
    """Each part is its Content-Type, with any further headers, and its content."""
    body = "".join(f"--b1\nContent-Type: {head}\n\n{dedent(content)}\n" for head, content in parts)
    return mail(f"{body}--b1--\n", Content_Type=f'multipart/{kind};\n\tboundary="b1"', **headers)


def returned(message_id, more=""):
    return (
        f"Return-Path: <{BOT}>\nFrom: {BOT}\nTo: {ED}\nSubject: Publish?\nMessage-ID:\n {message_id}\n{more}"
    )


def report(
    message_id, status="5.1.1", diagnosis="550 5.1.1 User unknown", *, action="failed", final=ED, copy=None
):
    """As Postfix writes RFC 3464."""
    fields = (
        "Reporting-MTA: dns; mx.example.com\nX-Postfix-Queue-ID: 4F1\n\n"
        f"Final-Recipient: rfc822; {final}\nOriginal-Recipient: rfc822;{ED}\nAction: {action}\n"
        f"Status: {status}\nDiagnostic-Code: smtp;\n    {diagnosis}\n"
    )
    return multipart(
        "report; report-type=delivery-status",
        ("text/plain; charset=us-ascii", "This is the mail system at host mx.example.com."),
        ("message/delivery-status", fields),
        copy or ("text/rfc822-headers", returned(message_id)),
        From="MAILER-DAEMON@mx.example.com (Mail Delivery System)",
        Subject="Undelivered Mail Returned to Sender",
        Auto_Submitted="auto-replied",
    )
