"""The encryption of callbacks."""


def decrypt(key: bytes, iv: bytes, ciphertext: bytes, padded_to: int = 16) -> bytes:
    """AES-CBC, less its PKCS#7 padding. Raises `ValueError` if the key or the ciphertext is wrong."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    decryptor, unpadder = (
        Cipher(algorithms.AES(key), modes.CBC(iv)).decryptor(),
        PKCS7(padded_to * 8).unpadder(),
    )
    return unpadder.update(decryptor.update(ciphertext) + decryptor.finalize()) + unpadder.finalize()
